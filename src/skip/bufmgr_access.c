/*-------------------------------------------------------------------------
 *
 * bufmgr_access.c
 *	  What look-ups may do with the functions that are private to bufmgr.c.
 *
 * This file is included at the end of bufmgr.c, not compiled on its own.
 *
 *-------------------------------------------------------------------------
 */
#include "walspeed/skip/bufmgr_access.h"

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

/* Returns the block's buffer, pinned, if it has one that is dirty. */
static BufferDesc *
walspeed_pin_if_dirty(BufferTag *tag)
{
	uint32		hash = BufTableHashCode(tag);
	LWLock	   *partition = BufMappingPartitionLock(hash);
	BufferDesc *dirty = NULL;
	int			id;

	ReservePrivateRefCountEntry();
	ResourceOwnerEnlarge(CurrentResourceOwner);

	/* While this lock is held, the buffer cannot go to another block. */
	LWLockAcquire(partition, LW_SHARED);
	id = BufTableLookup(tag, hash);
	if (id >= 0)
	{
		BufferDesc *buffer = GetBufferDescriptor(id);
		uint32		state = LockBufHdr(buffer);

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

/* A buffer stays dirty while another process writes it, and FlushBuffer() waits for that. */
void
walspeed_bufmgr_flush_range(SMgrRelation smgr, ForkNumber fork, BlockNumber first, BlockNumber end)
{
	for (BlockNumber block = first; block < end; block++)
	{
		BufferTag	tag;
		BufferDesc *buffer;

		InitBufferTag(&tag, &smgr->smgr_rlocator.locator, fork, block);
		if ((buffer = walspeed_pin_if_dirty(&tag)) == NULL)
			continue;
		LWLockAcquire(BufferDescriptorGetContentLock(buffer), LW_SHARED);
		FlushBuffer(buffer, smgr, IOOBJECT_RELATION, IOCONTEXT_NORMAL);
		LWLockRelease(BufferDescriptorGetContentLock(buffer));
		UnpinBuffer(buffer);
	}
}
