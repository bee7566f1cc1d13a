/*-------------------------------------------------------------------------
 *
 * bufmgr_access.c
 *	  What walspeed may do with the functions that are private to bufmgr.c.
 *
 * This file is included at the end of bufmgr.c, not compiled on its own.
 * pool.h describes its functions.
 *
 *-------------------------------------------------------------------------
 */
#include "walspeed/pool/pool.h"

bool
walspeed_pool_free(const WalspeedPage *page)
{
	BufferDesc *desc = GetBufferDescriptor(page->buffer - 1);
	bool		freed;

	if (!walspeed_pool_pin(page))
		return false;

	/*
	 * That refuses a buffer that is dirty, or that another process has
	 * pinned.
	 */
	freed = BUF_STATE_GET_USAGECOUNT(pg_atomic_read_u32(&desc->state)) == 0 &&
		InvalidateVictimBuffer(desc);

	/*
	 * Unpin first: whoever finds a pinned buffer on the freelist passes it
	 * over.
	 */
	UnpinBuffer(desc);
	if (freed)
		StrategyFreeBuffer(desc);
	return freed;
}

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

	/* These may allocate, which cannot be done under the header's spinlock. */
	ReservePrivateRefCountEntry();
	ResourceOwnerEnlarge(CurrentResourceOwner);

	/* While this lock is held, the buffer cannot go to another block. */
	LWLockAcquire(partition, LW_SHARED);
	id = BufTableLookup(&tag, hash);
	if (id >= 0)
	{
		BufferDesc *buffer = GetBufferDescriptor(id);
		uint32		state = LockBufHdr(buffer);

		/*
		 * Writing a page does not count as using it, so leave the usage
		 * count.
		 */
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

BufferDesc *
walspeed_bufmgr_pin(SMgrRelation smgr, ForkNumber fork, BlockNumber block, bool *valid)
{
	return BufferAlloc(smgr, RELPERSISTENCE_PERMANENT, fork, block, NULL, valid, IOCONTEXT_NORMAL);
}
