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

#include "storage/shmem.h"
#include "utils/wait_event.h"
#include "walspeed/core/stats.h"

WalspeedStats *walspeed_stats;

const char *const walspeed_counter_names[WALSPEED_NUM_COUNTERS] = {
	[WALSPEED_COMMITS] = "commits",
	[WALSPEED_WRITES] = "writes",
	[WALSPEED_WRITE_BYTES] = "write_bytes",
	[WALSPEED_OVERLAPPED_WRITES] = "overlapped_writes",
	[WALSPEED_MAX_IN_FLIGHT] = "max_in_flight",
	[WALSPEED_BACKGROUND_WRITES] = "background_writes",
	[WALSPEED_GROUP_WAITS] = "group_waits",
	[WALSPEED_GROUP_TIMEOUTS] = "group_timeouts",
	[WALSPEED_PADDING_RECORDS] = "padding_records",
	[WALSPEED_PADDING_BYTES] = "padding_bytes",
	[WALSPEED_WRITE_LATENCY_US] = "write_latency_us",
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
};

Size
walspeed_stats_shmem_size(void)
{
	return sizeof(WalspeedStats);
}

void
walspeed_stats_shmem_init(void)
{
	bool		found;

	walspeed_stats = ShmemInitStruct("walspeed statistics", sizeof(WalspeedStats), &found);
	for (int i = 0; i < WALSPEED_NUM_COUNTERS; i++)
		pg_atomic_init_u64(&walspeed_stats->counters[i], 0);
}

/* Engines wait in critical sections, where an event cannot be registered. */
void
walspeed_stats_name_wait_events(void)
{
	walspeed_stats->wait_flush = WaitEventExtensionNew("WalspeedFlush");
	walspeed_stats->wait_group = WaitEventExtensionNew("WalspeedGroupCommit");
}
