/*-------------------------------------------------------------------------
 *
 * bufmgr_access.c
 *	  Evicts pages for the cleaner.
 *
 * This file is included at the end of bufmgr.c, not compiled on its own.
 *
 *-------------------------------------------------------------------------
 */
#include "walspeed/pool/pool.h"

/* Moves the page's buffer to the freelist, unless it is dirty or used again. */
bool
walspeed_pool_free(const WalspeedPage *page)
{
	BufferDesc *desc = GetBufferDescriptor(page->buffer - 1);
	bool		freed;

	if (!walspeed_pool_pin(page))
		return false;
	freed = BUF_STATE_GET_USAGECOUNT(pg_atomic_read_u32(&desc->state)) == 0 &&
		InvalidateVictimBuffer(desc);

	/* The freelist drops a buffer that it finds pinned. */
	UnpinBuffer(desc);
	if (freed)
		StrategyFreeBuffer(desc);
	return freed;
}
