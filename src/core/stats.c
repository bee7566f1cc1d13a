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
#include "walspeed/core/injection.h"
#include "walspeed/core/stats.h"
#include "walspeed/os/clock.h"

/* A recent report is reset once the other covers this much time and work. */
#define RECENT_NS (5 * 60 * NS_PER_S)
#define RECENT_COMMITS 1000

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
	[WALSPEED_READ_BACK_BYTES] = "read_back_bytes",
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
	[WALSPEED_EARLY_BYTES] = "early_bytes",
	[WALSPEED_RING_DRAINS] = "ring_drains",
	[WALSPEED_RING_STALLS] = "ring_stalls",
	[WALSPEED_STALLS] = "stalls",
	[WALSPEED_STALL_TIME_US] = "stall_time_us",
	[WALSPEED_TIMED_COMMITS] = "timed_commits",
	[WALSPEED_STANDBY_WAITS] = "standby_waits",
};

static void
init_shmem(void *memory)
{
	walspeed_stats = memory;
	walspeed_report_init(&walspeed_stats->report, walspeed_stats->counters, WALSPEED_NUM_COUNTERS);
	for (int i = 0; i < lengthof(walspeed_stats->recent); i++)
		walspeed_report_init(&walspeed_stats->recent[i], walspeed_stats->counters, WALSPEED_NUM_COUNTERS);
	pg_atomic_init_u64(&walspeed_stats->turned_at_ns, walspeed_now_ns());
	pg_atomic_init_u64(&walspeed_stats->turned_at_commits, 0);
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
	for (int i = 0; i < lengthof(walspeed_stats->recent); i++)
		walspeed_report_reset(&walspeed_stats->recent[i]);
	pg_atomic_write_u64(&walspeed_stats->max_in_flight, 0);
}

/* Reads the recent report that was reset the longer ago, and returns it. */
static WalspeedReport *
read_older(WalspeedReading *reading)
{
	WalspeedReading other;

	walspeed_report_read(&walspeed_stats->recent[0], reading);
	walspeed_report_read(&walspeed_stats->recent[1], &other);
	if (reading->reset_at <= other.reset_at)
		return &walspeed_stats->recent[0];
	*reading = other;
	return &walspeed_stats->recent[1];
}

void
walspeed_stats_read_recent(WalspeedReading *reading)
{
	(void) read_older(reading);
}

/*
 * The count of commits keeps a quiet server from forgetting the little that it
 * has measured.
 */
void
walspeed_stats_age(int64 now_ns)
{
	uint64		turned_at_ns = pg_atomic_read_u64(&walspeed_stats->turned_at_ns);
	uint64		commits;
	WalspeedReading reading;

	if (now_ns - (int64) turned_at_ns < RECENT_NS && !WALSPEED_INJECTED("minutes-pass"))
		return;
	commits = pg_atomic_read_u64(walspeed_counter(WALSPEED_TIMED_COMMITS));
	if (commits < pg_atomic_read_u64(&walspeed_stats->turned_at_commits) + RECENT_COMMITS ||
		!pg_atomic_compare_exchange_u64(&walspeed_stats->turned_at_ns, &turned_at_ns, now_ns))
		return;
	pg_atomic_write_u64(&walspeed_stats->turned_at_commits, commits);
	walspeed_report_reset(read_older(&reading));
}

static void
count_in_histogram(WalspeedCounter first, int buckets, uint64 value)
{
	int			bucket = pg_ceil_log2_64(value);

	walspeed_count(first + Min(bucket, buckets - 1), 1);
}

void
walspeed_count_latency(WalspeedCounter histogram, int64 ns)
{
	count_in_histogram(histogram, WALSPEED_LATENCY_BUCKETS, (ns + NS_PER_US - 1) / NS_PER_US);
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
	int64		latency_ns = walspeed_now_ns() - began_ns;

	walspeed_count(WALSPEED_WRITES, 1);
	walspeed_count(WALSPEED_WRITE_BYTES, bytes);
	walspeed_count(WALSPEED_WRITE_NS, latency_ns);
	walspeed_count_latency(WALSPEED_FLUSH_LATENCIES, latency_ns);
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
