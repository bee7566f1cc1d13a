/*-------------------------------------------------------------------------
 *
 * state.h
 *	  Whether walspeed's replay is under way, and who takes part in it.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_STATE_H
#define WALSPEED_REPLAY_STATE_H

#include "walspeed/core/shmem.h"

/*
 * This process reads WAL ahead of redo. While this is false, the window still
 * hands out records, but one at a time.
 */
extern bool walspeed_running_window;

/* The flag for a process that applies records is in seams.h. */

extern const WalspeedShmem walspeed_replay_state_shmem;

extern void walspeed_replay_state_set(bool replaying);
extern bool walspeed_server_is_replaying(void);

extern void walspeed_io_workers_request(int wanted);
extern int	walspeed_io_workers_requested(void);

#endif							/* WALSPEED_REPLAY_STATE_H */
