/*-------------------------------------------------------------------------
 *
 * depth.h
 *	  How, and how deep, replay reads ahead at present.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_DEPTH_H
#define WALSPEED_REPLAY_DEPTH_H

#include "walspeed/replay/stats.h"

typedef struct WalspeedDepth
{
	WalspeedReadMethod method;
	int			depth;			/* reads started and not yet used, at most */
	bool		lost;			/* the window's hints need repeating */

	/* Evidence for the next decision. */
	int64		reads;			/* pages that redo had to get */
	int64		idle_ns;		/* waiting for WAL */
	bool		limited;		/* the depth kept a read from starting */
} WalspeedDepth;

/* The startup process's. reads.c and the window add to the evidence. */
extern WalspeedDepth walspeed_depth;

extern void walspeed_depth_begin(void);
extern void walspeed_depth_tick(int64 now_ns);
extern void walspeed_depth_waited(int64 since_ns);
extern void walspeed_depth_end(void);

#endif							/* WALSPEED_REPLAY_DEPTH_H */
