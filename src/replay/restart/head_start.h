/*-------------------------------------------------------------------------
 *
 * head_start.h
 *	  Begins on the longest chains while the analysis is still making them.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RESTART_HEAD_START_H
#define WALSPEED_RESTART_HEAD_START_H

#include "walspeed/replay/restart/rebuild.h"

/* A chain is offered each time that it has grown by so many records. */
#define WALSPEED_HEAD_START_STEP 2048

extern const WalspeedShmem walspeed_head_start_shmem;

/* For the analysis. */
extern void walspeed_head_start_offer(WalspeedChain *chain);
extern void walspeed_head_start_forget(WalspeedChain *chain);

/* For the rebuilders. */
extern bool walspeed_head_start_advance(void);

/* For any process that holds the index's lock. */
extern const WalspeedPartialPage *walspeed_head_start_take(const WalspeedChain *chain);
extern void walspeed_head_start_forget_all(void);

#endif							/* WALSPEED_RESTART_HEAD_START_H */
