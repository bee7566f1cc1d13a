/*-------------------------------------------------------------------------
 *
 * pool.h
 *	  What replay may do with the private state of the buffer pool.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_POOL_H
#define WALSPEED_REPLAY_POOL_H

#include "storage/buf_internals.h"

/* A page and the buffer that held it when last seen. No pin is implied. */
typedef struct WalspeedPage
{
	BufferTag	tag;
	Buffer		buffer;
} WalspeedPage;

/* freelist_access.c */
extern int	walspeed_pool_free_count(void);
extern int	walspeed_pool_sweep(WalspeedPage *victims, int wanted);

/* bufmgr_access.c */
extern bool walspeed_pool_free(const WalspeedPage *page);

/* Pins the buffer if it still holds the page. The usage count stays. */
static inline bool
walspeed_pool_pin(const WalspeedPage *page)
{
	return ReadRecentBuffer(BufTagGetRelFileLocator(&page->tag), BufTagGetForkNum(&page->tag),
							page->tag.blockNum, page->buffer);
}

#endif							/* WALSPEED_REPLAY_POOL_H */
