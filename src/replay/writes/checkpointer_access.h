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

/* For any process. Has one begun, is one awaited, or has WAL grown enough for one? */
extern bool walspeed_checkpoint_is_due(void);

#endif							/* WALSPEED_REPLAY_CHECKPOINTER_ACCESS_H */
