/*-------------------------------------------------------------------------
 *
 * pool.h
 *	  What walspeed may do with the private state of the buffer pool.
 *
 * This folder has what replay and bulk loads need of shared buffers. It knows
 * nothing of either. docs/internals/pool.md has the design.
 *
 * write.c            writes dirty buffers, neighbours together
 * lookup.c           drops or flushes a small relation without a scan of the pool
 * census.c           the bound that tells which blocks to look up
 * crosscheck.c       the scan that checks those look-ups, with assertions on
 * guess.c            the buffer that a page was last seen in, for redo
 * prefetch.h         brings buffers into the processor's cache
 * bufmgr_access.c    lends us what is static in bufmgr.c
 * freelist_access.c  lends us the clock and the freelist
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_POOL_H
#define WALSPEED_POOL_H

#include "storage/buf_internals.h"

/*
 * A page and the shared buffer that held it when last seen. No pin is implied, so
 * the buffer may hold another page by now.
 */
typedef struct WalspeedPage
{
	BufferTag	tag;
	Buffer		buffer;
} WalspeedPage;

/* ---- freelist_access.c ---- */

/* The length of the freelist. It is read without the lock, so it is only a hint. */
extern int	walspeed_pool_free_count(void);

/*
 * For the cleaner. Advances the clock hand, for at most one turn, until it has
 * passed "wanted" unused pages. Lists those, unpinned, and returns how many.
 */
extern int	walspeed_pool_sweep(WalspeedPage *victims, int wanted);

/* ---- bufmgr_access.c ---- */

/*
 * For the cleaner, which must not have the page pinned. Moves its buffer to the
 * freelist, unless the page is gone, dirty or in use again.
 */
extern bool walspeed_pool_free(const WalspeedPage *page);

/* The number of look-ups that PostgreSQL takes to cost as much as a scan of the pool. */
extern uint64 walspeed_bufmgr_scan_cost(void);

/*
 * For lookup.c. Discards the buffers of blocks first to end - 1, dirty or not,
 * and waits for any that is being written. The caller must have none pinned, and
 * must keep others from loading them.
 */
extern void walspeed_bufmgr_drop_range(SMgrRelation smgr, ForkNumber fork,
									   BlockNumber first, BlockNumber end);

/*
 * For write.c, which must not have the block pinned. Pins and returns its buffer
 * if it has one that is dirty, and otherwise returns NULL.
 */
extern BufferDesc *walspeed_bufmgr_pin_if_dirty(SMgrRelation smgr, ForkNumber fork, BlockNumber block);

/*
 * Pins the buffer of a permanent relation's block, and gives the block one if it
 * has none. Nothing is read, so the buffer may not be valid.
 */
extern BufferDesc *walspeed_bufmgr_pin(SMgrRelation smgr, ForkNumber fork, BlockNumber block, bool *valid);

/*
 * Pins the buffer if it still holds the page. This does not count as a use, which
 * would spare the very pages that the cleaner is evicting.
 */
static inline bool
walspeed_pool_pin(const WalspeedPage *page)
{
	return ReadRecentBuffer(BufTagGetRelFileLocator(&page->tag), BufTagGetForkNum(&page->tag),
							page->tag.blockNum, page->buffer);
}

/* Returns the page's buffer, if it has one. It takes no pin, so the result is only a guess. */
static inline Buffer
walspeed_pool_look_up(BufferTag *tag)
{
	uint32		hash = BufTableHashCode(tag);
	LWLock	   *lock = BufMappingPartitionLock(hash);
	int			id;

	LWLockAcquire(lock, LW_SHARED);
	id = BufTableLookup(tag, hash);
	LWLockRelease(lock);
	return id + 1;
}

static inline bool
walspeed_same_fork(const BufferTag *a, const BufferTag *b)
{
	return a->relNumber == b->relNumber && a->forkNum == b->forkNum &&
		a->dbOid == b->dbOid && a->spcOid == b->spcOid;
}

#endif							/* WALSPEED_POOL_H */
