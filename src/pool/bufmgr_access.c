/*-------------------------------------------------------------------------
 *
 * bufmgr_access.c
 *	  What look-ups may do with the functions that are private to bufmgr.c.
 *
 * This file is included at the end of bufmgr.c, not compiled on its own.
 *
 *-------------------------------------------------------------------------
 */
#include "walspeed/pool/bufmgr_access.h"

uint64
walspeed_bufmgr_scan_cost(void)
{
	return BUF_DROP_FULL_SCAN_THRESHOLD;
}

void
walspeed_bufmgr_drop_range(SMgrRelation smgr, ForkNumber fork, BlockNumber first, BlockNumber end)
{
	FindAndDropRelationBuffers(smgr->smgr_rlocator.locator, fork, end, first);
}

BufferDesc *
walspeed_bufmgr_pin_if_dirty(SMgrRelation smgr, ForkNumber fork, BlockNumber block)
{
	BufferDesc *dirty = NULL;
	BufferTag	tag;
	uint32		hash;
	LWLock	   *partition;
	int			id;

	InitBufferTag(&tag, &smgr->smgr_rlocator.locator, fork, block);
	hash = BufTableHashCode(&tag);
	partition = BufMappingPartitionLock(hash);
	ReservePrivateRefCountEntry();
	ResourceOwnerEnlarge(CurrentResourceOwner);

	/* While this lock is held, the buffer cannot go to another block. */
	LWLockAcquire(partition, LW_SHARED);
	id = BufTableLookup(&tag, hash);
	if (id >= 0)
	{
		BufferDesc *buffer = GetBufferDescriptor(id);
		uint32		state = LockBufHdr(buffer);

		/* Pinned this way, it does not count as used. */
		if ((state & BM_VALID) && (state & BM_DIRTY))
		{
			PinBuffer_Locked(buffer);
			dirty = buffer;
		}
		else
			UnlockBufHdr(buffer, state);
	}
	LWLockRelease(partition);
	return dirty;
}
