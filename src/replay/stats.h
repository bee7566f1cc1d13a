/*-------------------------------------------------------------------------
 *
 * stats.h
 *	  What replay counts.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_STATS_H
#define WALSPEED_REPLAY_STATS_H

#include "port/atomics.h"
#include "walspeed/core/report.h"
#include "walspeed/core/settings.h"
#include "walspeed/core/shmem.h"

/*
 * Each is a column of pg_stat_walspeed_replay, which docs/monitoring.md
 * explains.
 */
typedef enum WalspeedReplayCounter
{
	WALSPEED_REPLAY_RECORDS,
	WALSPEED_REPLAY_WAL_BYTES,
	WALSPEED_REPLAY_DECODED_AHEAD,
	WALSPEED_REPLAY_HINTS,
	WALSPEED_REPLAY_HINTS_REPEATED,
	WALSPEED_REPLAY_ASYNC_READS,
	WALSPEED_REPLAY_ASYNC_READ_FAILURES,
	WALSPEED_REPLAY_STALLS,
	WALSPEED_REPLAY_STALL_TIME_US,
	WALSPEED_REPLAY_PAGES_EXTENDED_AHEAD,
	WALSPEED_REPLAY_BUFFERS_FREED,
	WALSPEED_REPLAY_WRITTEN_BY_CLEANER,
	WALSPEED_REPLAY_WRITTEN_BEHIND,
	WALSPEED_REPLAY_WRITTEN_BY_STARTUP,
	WALSPEED_REPLAY_WRITTEN_AT_END,
	WALSPEED_REPLAY_SEGMENTS_FETCHED_AHEAD,
	WALSPEED_REPLAY_PAGES_REBUILT,
	WALSPEED_REPLAY_PAGES_REBUILT_ON_DEMAND,
	WALSPEED_REPLAY_ON_DEMAND_TIME_US,
	WALSPEED_REPLAY_RECORDS_SUPERSEDED,
	WALSPEED_REPLAY_ROUNDS,
	WALSPEED_NUM_REPLAY_COUNTERS,
} WalspeedReplayCounter;

/* How pages are read ahead of redo. */
typedef enum WalspeedReadMethod
{
	WALSPEED_READ_NONE,
	WALSPEED_READ_HINT,			/* into the kernel's cache */
	WALSPEED_READ_ASYNC,		/* into shared buffers */
} WalspeedReadMethod;

/*
 * What pg_stat_walspeed_replay shows. Any process may add to the counters or
 * report an error, and the startup process writes the rest. Readers take no
 * lock, since they need no consistent picture.
 */
typedef struct WalspeedReplayStats
{
	pg_atomic_uint64 counters[WALSPEED_NUM_REPLAY_COUNTERS];
	WalspeedReadMethod read_method;
	int			depth;
	int			depth_limit;
	WalspeedRestart restart;	/* the mode in force */
	const char *restart_reason; /* NULL until recovery has begun */
	TimestampTz caught_up_at;	/* set by the process that saw it, or 0 */
	WalspeedReport report;
} WalspeedReplayStats;

extern WalspeedReplayStats *walspeed_replay_stats;

/* The counters' columns in pg_stat_walspeed_replay. */
extern const char *const walspeed_replay_counter_names[WALSPEED_NUM_REPLAY_COUNTERS];

extern const WalspeedShmem walspeed_replay_stats_shmem;

extern const char *walspeed_read_method_name(WalspeedReadMethod method);
extern char *walspeed_replay_stats_describe(void);

/*
 * Returns the total since shared memory was created. A reset of the view does
 * not lower it.
 */
static inline uint64
walspeed_replay_counted(WalspeedReplayCounter counter)
{
	return pg_atomic_read_u64(&walspeed_replay_stats->counters[counter]);
}

/*
 * Any process may count. The add is atomic, which is too dear for each
 * record, so what happens that often is added up locally and counted in one
 * go.
 */
static inline void
walspeed_replay_count(WalspeedReplayCounter counter, uint64 amount)
{
	if (amount != 0)
		pg_atomic_fetch_add_u64(&walspeed_replay_stats->counters[counter], amount);
}

#endif							/* WALSPEED_REPLAY_STATS_H */
