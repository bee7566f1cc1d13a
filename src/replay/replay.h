/*-------------------------------------------------------------------------
 *
 * replay.h
 *	  Faster replay.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_REPLAY_H
#define WALSPEED_REPLAY_REPLAY_H

extern int	walspeed_replay_helpers_of_a_kind(void);

#endif							/* WALSPEED_REPLAY_REPLAY_H */
