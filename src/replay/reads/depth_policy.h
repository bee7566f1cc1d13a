/*-------------------------------------------------------------------------
 *
 * depth_policy.h
 *	  Chooses how many reads replay keeps ahead of redo.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_DEPTH_POLICY_H
#define WALSPEED_REPLAY_DEPTH_POLICY_H

/* What redo experienced since the last decision. */
typedef struct WalspeedDepthSample
{
	int64		busy_ns;		/* without the waits for WAL */
	int64		stall_ns;		/* asleep for a page */
	int64		reads;			/* pages that it had to get */
	bool		limited;		/* the depth kept a read from starting */
	int64		stalls;			/* reads for which it slept */
} WalspeedDepthSample;

/* Starts as all zeros. */
typedef struct WalspeedDepthPolicy
{
	int			depth;
	int			depth_before;	/* of a step that is on trial, or 0 */
	double		rate_before;	/* reads per nanosecond at that depth */
	int			rest;			/* samples to sit out after a useless step */
} WalspeedDepthPolicy;

extern void walspeed_depth_clamp(WalspeedDepthPolicy *policy, int least, int most);
extern bool walspeed_depth_reads_are_lost(const WalspeedDepthPolicy *policy, const WalspeedDepthSample *sample);
extern void walspeed_depth_update(WalspeedDepthPolicy *policy, const WalspeedDepthSample *sample,
								  int least, int most);

#endif							/* WALSPEED_REPLAY_DEPTH_POLICY_H */
