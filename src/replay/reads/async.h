/*-------------------------------------------------------------------------
 *
 * async.h
 *	  Speculative reads into shared buffers.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_ASYNC_H
#define WALSPEED_REPLAY_ASYNC_H

#include "storage/buf.h"
#include "storage/smgr.h"

extern int	walspeed_async_capacity(void);
extern bool walspeed_async_start(SMgrRelation file, ForkNumber fork, BlockNumber block,
								 Buffer *buffer);
extern void walspeed_async_finish_oldest(void);

#endif							/* WALSPEED_REPLAY_ASYNC_H */
