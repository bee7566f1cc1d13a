/*-------------------------------------------------------------------------
 *
 * checkpointer_access.h
 *	  Keeps the checkpointer responsive during its long work after a crash.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_CHECKPOINTER_ACCESS_H
#define WALSPEED_REPLAY_CHECKPOINTER_ACCESS_H

/* Does what other processes rely on the checkpointer for, but for checkpoints. */
extern void walspeed_checkpointer_attend(void);

/* Is a process waiting for a checkpoint to end, or the server for its shutdown? */
extern bool walspeed_checkpoint_is_awaited(void);

#endif							/* WALSPEED_REPLAY_CHECKPOINTER_ACCESS_H */
