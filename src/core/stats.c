/*-------------------------------------------------------------------------
 *
 * stats.c
 *	  Counters and wait events.
 *
 * Counters live in walspeed's own shared memory and start from zero with it: the
 * layout of the statistics file has to stay stock's.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "utils/wait_event.h"
#include "walspeed/core/stats.h"
#include "walspeed/os/clock.h"

StaticAssertDecl(WALSPEED_NUM_COUNTERS <= WALSPEED_MAX_COUNTERS, "a report must hold every counter");

WalspeedStats *walspeed_stats;

/* This process's own. */
static int	stall_depth;
static int64 stall_began_ns;
static bool stalls_ignored;

const char *const walspeed_counter_names[WALSPEED_NUM_PLAIN_COUNTERS] = {
	[WALSPEED_COMMITS] = "commits",
	[WALSPEED_WRITES] = "writes",
	[WALSPEED_WRITE_BYTES] = "write_bytes",
	[WALSPEED_OVERLAPPED_WRITES] = "overlapped_writes",
	[WALSPEED_BACKGROUND_WRITES] = "background_writes",
	[WALSPEED_GROUP_WAITS] = "group_waits",
	[WALSPEED_GROUP_TIMEOUTS] = "group_timeouts",
	[WALSPEED_PADDING_RECORDS] = "padding_records",
	[WALSPEED_PADDING_BYTES] = "padding_bytes",
	[WALSPEED_SEGMENTS_PREALLOCATED] = "segments_preallocated",
	[WALSPEED_SEGMENTS_CREATED_INLINE] = "segments_created_inline",
	[WALSPEED_PREALLOCATION_BACKOFFS] = "preallocation_backoffs",
	[WALSPEED_STALE_BYTES_ERASED] = "stale_bytes_erased",
	[WALSPEED_SKIP_LOGGED_RELATIONS] = "skip_logged_relations",
	[WALSPEED_SKIP_LOGGED_BYTES] = "skip_logged_bytes",
	[WALSPEED_SKIP_SYNCED_RELATIONS] = "skip_synced_relations",
	[WALSPEED_SKIP_SYNCED_BYTES] = "skip_synced_bytes",
	[WALSPEED_SKIP_TRIALS] = "skip_trials",
	[WALSPEED_BUFFER_LOOKUPS] = "buffer_lookups",
	[WALSPEED_BUFFER_SCANS] = "buffer_scans",
	[WALSPEED_SEGMENTS_PREPARED] = "segments_prepared",
	[WALSPEED_SEGMENTS_PREPARED_INLINE] = "segments_prepared_inline",
	[WALSPEED_RING_DRAINS] = "ring_drains",
	[WALSPEED_RING_STALLS] = "ring_stalls",
	[WALSPEED_STALLS] = "stalls",
	[WALSPEED_STALL_TIME_US] = "stall_time_us",
};

static void
init_shmem(void *memory)
{
	walspeed_stats = memory;
	walspeed_report_init(&walspeed_stats->report, walspeed_stats->counters, WALSPEED_NUM_COUNTERS);
	pg_atomic_init_u64(&walspeed_stats->grouped_commits, 0);
	pg_atomic_init_u64(&walspeed_stats->max_in_flight, 0);
	pg_atomic_init_u64(&walspeed_stats->write_latency_us, 0);
}

const WalspeedShmem walspeed_stats_shmem = {
	.name = "walspeed statistics",
	.size = sizeof(WalspeedStats),
	.init = init_shmem,
};

/*
 * The startup process calls this before recovery. Engines wait in critical
 * sections, where an event cannot be registered.
 */
void
walspeed_stats_name_wait_events(void)
{
	walspeed_stats->wait_flush = WaitEventExtensionNew("WalspeedFlush");
	walspeed_stats->wait_group = WaitEventExtensionNew("WalspeedGroupCommit");
}

/* For pg_stat_reset_walspeed(). It may race with any counting. */
void
walspeed_stats_reset(void)
{
	walspeed_count_group();
	walspeed_report_reset(&walspeed_stats->report);
	pg_atomic_write_u64(&walspeed_stats->max_in_flight, 0);
}

static void
count_in_histogram(WalspeedCounter first, int buckets, uint64 value)
{
	int			bucket = pg_ceil_log2_64(value);

	walspeed_count(first + Min(bucket, buckets - 1), 1);
}

/*
 * No engine need know whom a write serves. The price is that a commit which
 * finds its WAL already on the way counts with the next write.
 */
void
walspeed_count_group(void)
{
	uint64		grouped = pg_atomic_read_u64(&walspeed_stats->grouped_commits);
	uint64		commits = pg_atomic_read_u64(walspeed_counter(WALSPEED_COMMITS));

	if (commits > grouped &&
		pg_atomic_compare_exchange_u64(&walspeed_stats->grouped_commits, &grouped, commits))
		count_in_histogram(WALSPEED_GROUP_SIZES, WALSPEED_GROUP_BUCKETS, commits - grouped);
}

void
walspeed_count_write(int64 began_ns, uint64 bytes)
{
	int64		latency_us = (walspeed_now_ns() - began_ns + NS_PER_US - 1) / NS_PER_US;

	walspeed_count(WALSPEED_WRITES, 1);
	walspeed_count(WALSPEED_WRITE_BYTES, bytes);
	count_in_histogram(WALSPEED_FLUSH_LATENCIES, WALSPEED_LATENCY_BUCKETS, latency_us);
}

void
walspeed_stalls_ignore(void)
{
	stalls_ignored = true;
}

void
walspeed_stall_begin(void)
{
	if (stall_depth++ == 0)
		stall_began_ns = walspeed_now_ns();
}

void
walspeed_stall_end(void)
{
	Assert(stall_depth > 0);
	if (--stall_depth > 0 || stalls_ignored)
		return;
	walspeed_count(WALSPEED_STALLS, 1);
	walspeed_count(WALSPEED_STALL_TIME_US, (walspeed_now_ns() - stall_began_ns) / NS_PER_US);
}
