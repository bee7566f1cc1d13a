/*-------------------------------------------------------------------------
 *
 * write.h
 *	  Writes dirty buffers, neighbours together.
 *
 * The caller of either writing function must have a resource owner, and must
 * hold no buffer's pin or lock for the pages in question. On return none of them
 * is pinned. After an error, releasing the resource owner unpins them, and those
 * that were being written stay dirty.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_POOL_WRITE_H
#define WALSPEED_POOL_WRITE_H

#include "walspeed/pool/pool.h"

/*
 * For a process that holds no lock on the relations that it writes, and gets no
 * invalidations. Both are called with pages pinned, because only then can nobody
 * drop those pages' files, and so only then does the outcome stay true.
 */
typedef struct WalspeedWriteHooks
{
	/* Called for each page. If it returns true, the page is left out. */
	bool		(*must_stop) (void);

	/* Called before the files of the pinned pages are opened. */
	void		(*close_stale_files) (void);
} WalspeedWriteHooks;

/*
 * For a backend that has the relation locked. On return, the kernel has every
 * change that was made before the call to blocks first to end - 1. This waits
 * for busy pages, so the caller must hold no buffer lock at all.
 */
extern void walspeed_write_range(SMgrRelation smgr, ForkNumber fork, BlockNumber first, BlockNumber end);

/*
 * For replay. Writes those of the sorted pages that are still in their buffers
 * and dirty, and returns how many. A busy page is left out, so nothing may rely
 * on a page having been written. "hooks" may be NULL.
 */
extern int	walspeed_write_pages(const WalspeedPage *pages, int count, const WalspeedWriteHooks *hooks);

/* Puts each fork's pages together, in the order of their blocks. */
extern void walspeed_sort_pages(WalspeedPage *pages, int count);

#endif							/* WALSPEED_POOL_WRITE_H */
