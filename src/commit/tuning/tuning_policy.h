/*-------------------------------------------------------------------------
 *
 * tuning_policy.h
 *	  How to write WAL, judged from the writes so far. Pure arithmetic.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_TUNING_POLICY_H
#define WALSPEED_TUNING_POLICY_H

/* What is decided by trial. When several are due, the first goes first. */
typedef enum WalspeedChoice
{
	WALSPEED_CHOICE_OVERLAP,	/* spend writes and padding, so that a commit
								 * need not wait for an earlier write */
	WALSPEED_CHOICE_GATHER,		/* wait for clients that are about to commit */
	WALSPEED_CHOICE_DSYNC,		/* open with O_DSYNC, instead of flushing */
	WALSPEED_CHOICE_DIRECT,		/* bypass the page cache */
	WALSPEED_NUM_CHOICES,
} WalspeedChoice;

/* A bit for each choice, and two that follow from what was measured. */
typedef uint32 WalspeedPlan;

#define WALSPEED_PLAN_OVERLAP	(1 << WALSPEED_CHOICE_OVERLAP)
#define WALSPEED_PLAN_GATHER	(1 << WALSPEED_CHOICE_GATHER)
#define WALSPEED_PLAN_DSYNC		(1 << WALSPEED_CHOICE_DSYNC)
#define WALSPEED_PLAN_DIRECT	(1 << WALSPEED_CHOICE_DIRECT)
#define WALSPEED_PLAN_ONE_WRITE	(1 << WALSPEED_NUM_CHOICES) /* as stock does */
#define WALSPEED_PLAN_BULK		(2 << WALSPEED_NUM_CHOICES) /* writes are large */

/* One finished write. The last three are the server's totals since it started. */
typedef struct WalspeedWriteSample
{
	int64		now_ns;
	int64		latency_ns;
	uint32		wal_bytes;
	WalspeedPlan mattered;		/* the choices that could have changed it */
	uint64		commits;
	uint64		commit_wait_ns; /* for a synchronous standby too */
	uint64		read_back_bytes;	/* of WAL that the buffers no longer held */
} WalspeedWriteSample;

/* What a window measured. */
typedef struct WalspeedFigures
{
	int64		rate;			/* commits in 1,000 seconds */
	int64		wait_ns;		/* the mean for a commit */
	int64		latency_ns;		/* the median for a write */
} WalspeedFigures;

/* Where a choice stands. */
typedef struct WalspeedDecision
{
	bool		measured;		/* or else "on" is only where we start */
	bool		on;
	bool		queued;			/* off because the volume queued the writes */
	WalspeedFigures with;		/* what the last trial measured on each side */
	WalspeedFigures without;
	int64		usual_ns;		/* the latency seen since */
	int			windows;		/* since then, up to a few */
	int64		reached_ns;
	int64		interval_ns;	/* between trials, while nothing changes */
	int64		due_ns;
	int			moved_windows;	/* in a row, that were unlike the usual */
} WalspeedDecision;

#define WALSPEED_WINDOW_SAMPLES 32

typedef struct WalspeedWindow
{
	int			settling;		/* writes to let pass before it starts */
	WalspeedWriteSample start;
	int			writes;
	int			mattered[WALSPEED_NUM_CHOICES];
	uint64		wal_bytes;
	int64		latencies_ns[WALSPEED_WINDOW_SAMPLES];	/* the first, sorted */
} WalspeedWindow;

/* Each tally is the pairs of windows that said so, less those that did not. */
typedef struct WalspeedChoiceTrial
{
	bool		running;
	WalspeedChoice choice;
	int			windows;
	bool		closed_loop;	/* clients come back as soon as they can */
	int64		suspect_ns;		/* the latency that raised the alarm, or 0 */
	WalspeedFigures last[2];	/* without and with */
	WalspeedFigures typical[2];
	int			commits_more;
	int			commits_fewer;
	int			waits_less;
	int			writes_faster;
	int			writes_slower;
} WalspeedChoiceTrial;

typedef struct WalspeedTuning
{
	/* The results. */
	WalspeedPlan plan;			/* for the next write */
	WalspeedPlan settled;		/* the same, but for a trial in progress */
	int64		latency_ns;		/* of a write, or 0 until that is known */
	uint64		changes;		/* of "settled" */
	WalspeedDecision decisions[WALSPEED_NUM_CHOICES];
	bool		files_are_read;

	WalspeedPlan initial;
	bool		archiving;
	int64		clock_ns;		/* see advance_clock() */
	WalspeedWindow window;
	WalspeedChoiceTrial trial;
	WalspeedFigures recent;		/* smoothed, over windows outside trials */
	int64		best_latency_ns;
	int			moot_windows;	/* in a row, in which overlap did not matter */
	int			slow_windows;	/* in a row, in which it seemed to hit a cap */
	int64		capped_ns;		/* when it was last found to */
	int64		cap_hold_ns;	/* how long it was then left off */
	int			bulk_windows;	/* to go until writes count as small again */
	int64		read_back_excess;
	int64		read_back_until_ns;
} WalspeedTuning;

/* "initial" has the choices that are on until a trial says otherwise. */
extern void walspeed_tuning_init(WalspeedTuning *tuning, WalspeedPlan initial, bool archiving);

/* Learns from one write. It is short enough to run under a spinlock. */
extern void walspeed_tuning_observe(WalspeedTuning *tuning, const WalspeedWriteSample *sample);

#endif							/* WALSPEED_TUNING_POLICY_H */
