/*-------------------------------------------------------------------------
 *
 * fetch_policy.h
 *	  How far to fetch ahead, and when a failed call can be believed.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_FETCH_POLICY_H
#define WALSPEED_FETCH_POLICY_H

/* Starts as all zeros. */
typedef struct WalspeedFetchDepth
{
	int			earned;			/* by the present run of restored segments */
	int			failed_at;		/* the depth that last failed, or 0 */
	int			ceiling;		/* in force while failed_at is set */
	int			probation;		/* segments to restore before failed_at is
								 * tried again */
	int			restored;		/* since the ceiling last moved */
} WalspeedFetchDepth;

/* A segment has been restored. Returns how many fetches should be under way. */
extern int	walspeed_fetch_depth_next(WalspeedFetchDepth *depth, int setting);

/* The run of consecutive segments has ended. */
extern void walspeed_fetch_depth_restart(WalspeedFetchDepth *depth);

/* One of that many fetches failed, although the archive had its file. */
extern void walspeed_fetch_depth_back_off(WalspeedFetchDepth *depth, int under_way);

/* How many fetches leave redo enough room. */
extern int	walspeed_fetch_room(uint64 free_bytes, int segment_size);

/*
 * What is known when PostgreSQL's own call has failed. The witness is a file that
 * the archive has served before: while it is refused, a failure means nothing.
 */
typedef struct WalspeedMiss
{
	int64		quiet_ns;		/* from the last fetch to the start of that
								 * call */
	bool		cut_off;		/* a fetch of this very file was killed */
	bool		has_witness;
	int			served;			/* calls for the witness since it was last
								 * refused */
	int			refused;		/* calls for the witness */
	int			retries;
} WalspeedMiss;

typedef enum WalspeedMissStep
{
	WALSPEED_MISS_BELIEVE,
	WALSPEED_MISS_RETRY,		/* pause, and call again */
	WALSPEED_MISS_ASK_WITNESS,	/* and then pause, and call again */
} WalspeedMissStep;

/* fetch_doubt.c asks this after each failure of the call. */
extern WalspeedMissStep walspeed_miss_step(const WalspeedMiss *miss);

/* The pause before the next call, once the witness's answer has been counted. */
extern int64 walspeed_miss_pause_ns(const WalspeedMiss *miss);

/* How much longer the archive must be left without fetches; 0 if no longer. */
extern int64 walspeed_miss_unsettled_ns(const WalspeedMiss *miss);

/* Who waits for the archive to clear a doubt. */
typedef enum WalspeedWaiter
{
	WALSPEED_WAITER_RESTORE,	/* with recovery.signal, and has fetched */
	WALSPEED_WAITER_POLLING,	/* a standby, which will ask again */
	WALSPEED_WAITER_PROMOTING,	/* on request */
	WALSPEED_WAITER_OTHER,		/* a standby at its target, or a later start */
} WalspeedWaiter;

/*
 * How much longer it may wait; 0 or less if no longer. The arguments are the times since
 * the last fetch, since one that could not be ended last ran, and since the request to promote.
 */
extern int64 walspeed_miss_patience_ns(WalspeedWaiter waiter, int64 fetch_ns, int64 survivor_ns, int64 request_ns);

#endif							/* WALSPEED_FETCH_POLICY_H */
