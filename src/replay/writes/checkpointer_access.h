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

/* For any process. One is also due if it is awaited, or WAL has grown enough for it. */
extern bool walspeed_checkpoint_is_running(void);
extern bool walspeed_checkpoint_is_due(void);

#endif							/* WALSPEED_REPLAY_CHECKPOINTER_ACCESS_H */
