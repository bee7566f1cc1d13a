/*-------------------------------------------------------------------------
 *
 * dirty.h
 *	  Writes dirty pages, sorted and combined.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_DIRTY_H
#define WALSPEED_REPLAY_DIRTY_H

#include "walspeed/core/shmem.h"
#include "walspeed/pool/pool.h"

extern const WalspeedShmem walspeed_dirty_shmem;

extern int	walspeed_dirty_collect(WalspeedPage *pages, int capacity, int *next_buffer,
								   XLogRecPtr older_than);
extern void walspeed_dirty_sort(WalspeedPage *pages, int count);
extern int	walspeed_dirty_write(const WalspeedPage *pages, int count, bool to_device);

#endif							/* WALSPEED_REPLAY_DIRTY_H */
