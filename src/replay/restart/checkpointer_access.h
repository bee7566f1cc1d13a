/*-------------------------------------------------------------------------
 *
 * checkpointer_access.h
 *	  What the catch-up may do with the state that is private to checkpointer.c.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RESTART_CHECKPOINTER_ACCESS_H
#define WALSPEED_RESTART_CHECKPOINTER_ACCESS_H

/* Does what other processes rely on the checkpointer for, but for checkpoints. */
extern void walspeed_checkpointer_attend(void);

/* Is a process waiting for a checkpoint to end, or the server for its shutdown? */
extern bool walspeed_checkpoint_is_awaited(void);

#endif							/* WALSPEED_RESTART_CHECKPOINTER_ACCESS_H */
