/*-------------------------------------------------------------------------
 *
 * stats.h
 *	  Counters and wait events.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_STATS_H
#define WALSPEED_STATS_H

#include "port/atomics.h"
#include "walspeed/core/report.h"
#include "walspeed/core/shmem.h"

/* Bucket n counts what is over 2^(n-1) and up to 2^n. The last has no bound. */
#define WALSPEED_GROUP_BUCKETS 11
#define WALSPEED_LATENCY_BUCKETS 24

typedef enum WalspeedCounter
{
	WALSPEED_COMMITS,
	WALSPEED_WRITES,
	WALSPEED_WRITE_BYTES,
	WALSPEED_OVERLAPPED_WRITES,
	WALSPEED_BACKGROUND_WRITES,
	WALSPEED_GROUP_WAITS,
	WALSPEED_GROUP_TIMEOUTS,
	WALSPEED_PADDING_RECORDS,
	WALSPEED_PADDING_BYTES,
	WALSPEED_READ_BACK_BYTES,
	WALSPEED_SEGMENTS_PREALLOCATED,
	WALSPEED_SEGMENTS_CREATED_INLINE,
	WALSPEED_PREALLOCATION_BACKOFFS,
	WALSPEED_STALE_BYTES_ERASED,
	WALSPEED_SKIP_LOGGED_RELATIONS,
	WALSPEED_SKIP_LOGGED_BYTES,
	WALSPEED_SKIP_SYNCED_RELATIONS,
	WALSPEED_SKIP_SYNCED_BYTES,
	WALSPEED_SKIP_TRIALS,
	WALSPEED_BUFFER_LOOKUPS,
	WALSPEED_BUFFER_SCANS,
	WALSPEED_SEGMENTS_PREPARED,
	WALSPEED_SEGMENTS_PREPARED_INLINE,
	WALSPEED_EARLY_BYTES,
	WALSPEED_RING_DRAINS,
	WALSPEED_RING_STALLS,
	WALSPEED_STALLS,
	WALSPEED_STALL_TIME_US,
	WALSPEED_TIMED_COMMITS,
	WALSPEED_STANDBY_WAITS,
	WALSPEED_NUM_PLAIN_COUNTERS,

	/* Totals that the view shows in microseconds */
	WALSPEED_WRITE_NS = WALSPEED_NUM_PLAIN_COUNTERS,
	WALSPEED_COMMIT_WAIT_NS,
	WALSPEED_STANDBY_WAIT_NS,

	/* Timed commits during whose wait that of another ended */
	WALSPEED_CONCURRENT_COMMITS,

	/* The first buckets of the histograms */
	WALSPEED_GROUP_SIZES,
	WALSPEED_FLUSH_LATENCIES = WALSPEED_GROUP_SIZES + WALSPEED_GROUP_BUCKETS,
	WALSPEED_COMMIT_WAITS = WALSPEED_FLUSH_LATENCIES + WALSPEED_LATENCY_BUCKETS,
	WALSPEED_NUM_COUNTERS = WALSPEED_COMMIT_WAITS + WALSPEED_LATENCY_BUCKETS,
} WalspeedCounter;

typedef struct WalspeedStats
{
	pg_atomic_uint64 grouped_commits;	/* those counted in some group */
	pg_atomic_uint64 counters[WALSPEED_NUM_COUNTERS];
	pg_atomic_uint64 max_in_flight;
	pg_atomic_uint64 write_latency_us;
	WalspeedReport report;

	/* Reset in turn, so that one always covers the latest commits. */
	WalspeedReport recent[2];
	pg_atomic_uint64 turned_at_ns;
	pg_atomic_uint64 turned_at_commits;

	/* Set before recovery, hence before any engine waits. */
	uint32		wait_flush;		/* for another process's write */
	uint32		wait_group;		/* for more commits to join a write */
} WalspeedStats;

extern WalspeedStats *walspeed_stats;

/* The counters' columns in pg_stat_walspeed. */
extern const char *const walspeed_counter_names[WALSPEED_NUM_PLAIN_COUNTERS];

extern const WalspeedShmem walspeed_stats_shmem;

extern void walspeed_stats_name_wait_events(void);
extern void walspeed_stats_reset(void);

/*
 * What has happened lately: on a busy server, in the last five to ten minutes.
 * It never reaches back past a reset.
 */
extern void walspeed_stats_read_recent(WalspeedReading *reading);

/* The rest is safe in a critical section. */

/*
 * An engine is about to write WAL, for the commits that came since the last
 * write.
 */
extern void walspeed_count_group(void);

/* A write that began at that time is durable. */
extern void walspeed_count_write(int64 began_ns, uint64 bytes);

/* Adds to the histogram of times that begins with that counter. */
extern void walspeed_count_latency(WalspeedCounter histogram, int64 ns);

/* A timed commit calls this, to let "lately" move on. */
extern void walspeed_stats_age(int64 now_ns);

/* Around work that holds WAL up because the worker has not done it. May nest. */
extern void walspeed_stall_begin(void);
extern void walspeed_stall_end(void);

/* For the worker: when it does such work, nobody is held up. */
extern void walspeed_stalls_ignore(void);

static inline pg_atomic_uint64 *
walspeed_counter(WalspeedCounter counter)
{
	return &walspeed_stats->counters[counter];
}

static inline void
walspeed_count(WalspeedCounter counter, int64 amount)
{
	pg_atomic_fetch_add_u64(walspeed_counter(counter), amount);
}

#endif							/* WALSPEED_STATS_H */
