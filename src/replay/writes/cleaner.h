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

/* The callbacks of its role, for core/helpers.c. It holds no pin between calls. */
extern void walspeed_cleaner_begin(void);
extern long walspeed_cleaner_work(void);

/*
 * The startup process calls this every few hundred records, saying whether pages
 * should be written behind redo.
 */
extern void walspeed_cleaner_tick(bool write_behind);

/* It calls this after taking a buffer for a page. Neither call waits or needs a cleaner. */
extern void walspeed_cleaner_buffer_taken(void);

#endif							/* WALSPEED_REPLAY_CLEANER_H */
