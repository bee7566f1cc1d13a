/*-------------------------------------------------------------------------
 *
 * behind.h
 *	  Leaves the end-of-recovery checkpoint little to write.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_BEHIND_H
#define WALSPEED_REPLAY_BEHIND_H

extern bool walspeed_write_behind(void);
extern void walspeed_write_rest(void);

#endif							/* WALSPEED_REPLAY_BEHIND_H */
