/*-------------------------------------------------------------------------
 *
 * cleaner.h
 *	  The helper that keeps buffers ready for redo.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_CLEANER_H
#define WALSPEED_REPLAY_CLEANER_H

#include "walspeed/core/shmem.h"

extern const WalspeedShmem walspeed_cleaner_shmem;

extern void walspeed_cleaner_begin(void);
extern long walspeed_cleaner_work(void);

/* In the startup process. */
extern void walspeed_cleaner_tick(bool write_behind);
extern void walspeed_cleaner_buffer_taken(void);

#endif							/* WALSPEED_REPLAY_CLEANER_H */
