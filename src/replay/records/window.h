/*-------------------------------------------------------------------------
 *
 * window.h
 *	  The records that are decoded and not yet applied.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_WINDOW_H
#define WALSPEED_REPLAY_WINDOW_H

/* The rest is in seams.h. */
extern void walspeed_window_clear(void);

#endif							/* WALSPEED_REPLAY_WINDOW_H */
