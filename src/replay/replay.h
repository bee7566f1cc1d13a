/*-------------------------------------------------------------------------
 *
 * replay.h
 *	  Faster replay.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_REPLAY_H
#define WALSPEED_REPLAY_REPLAY_H

extern Size walspeed_replay_shmem_size(void);
extern void walspeed_replay_shmem_init(void);
extern int	walspeed_replay_helpers_of_a_kind(void);

#endif							/* WALSPEED_REPLAY_REPLAY_H */
