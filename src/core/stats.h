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

typedef enum WalspeedCounter
{
	WALSPEED_COMMITS,
	WALSPEED_WRITES,
	WALSPEED_WRITE_BYTES,
	WALSPEED_OVERLAPPED_WRITES,
	WALSPEED_MAX_IN_FLIGHT,
	WALSPEED_BACKGROUND_WRITES,
	WALSPEED_GROUP_WAITS,
	WALSPEED_GROUP_TIMEOUTS,
	WALSPEED_PADDING_RECORDS,
	WALSPEED_PADDING_BYTES,
	WALSPEED_WRITE_LATENCY_US,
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
	WALSPEED_RING_DRAINS,
	WALSPEED_RING_STALLS,
	WALSPEED_NUM_COUNTERS,
} WalspeedCounter;

typedef struct WalspeedStats
{
	pg_atomic_uint64 counters[WALSPEED_NUM_COUNTERS];

	/* Set before recovery, hence before any engine waits. */
	uint32		wait_flush;		/* for another process's write */
	uint32		wait_group;		/* for more commits to join a write */
} WalspeedStats;

extern WalspeedStats *walspeed_stats;

/* The counters' columns in pg_stat_walspeed. */
extern const char *const walspeed_counter_names[WALSPEED_NUM_COUNTERS];

extern Size walspeed_stats_shmem_size(void);
extern void walspeed_stats_shmem_init(void);
extern void walspeed_stats_name_wait_events(void);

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
