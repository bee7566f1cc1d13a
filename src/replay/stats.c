/*-------------------------------------------------------------------------
 *
 * stats.c
 *	  What replay counts.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "walspeed/replay/stats.h"

WalspeedReplayStats *walspeed_replay_stats;

const char *const walspeed_replay_counter_names[WALSPEED_NUM_REPLAY_COUNTERS] = {
	[WALSPEED_REPLAY_RECORDS] = "records",
	[WALSPEED_REPLAY_WAL_BYTES] = "wal_bytes",
	[WALSPEED_REPLAY_DECODED_AHEAD] = "decoded_ahead",
	[WALSPEED_REPLAY_HINTS] = "hints",
	[WALSPEED_REPLAY_HINTS_REPEATED] = "hints_repeated",
	[WALSPEED_REPLAY_ASYNC_READS] = "async_reads",
	[WALSPEED_REPLAY_ASYNC_READ_FAILURES] = "async_read_failures",
	[WALSPEED_REPLAY_STALLS] = "stalls",
	[WALSPEED_REPLAY_STALL_TIME_US] = "stall_time_us",
	[WALSPEED_REPLAY_PAGES_EXTENDED_AHEAD] = "pages_extended_ahead",
	[WALSPEED_REPLAY_BUFFERS_FREED] = "buffers_freed",
	[WALSPEED_REPLAY_WRITTEN_BY_CLEANER] = "written_by_cleaner",
	[WALSPEED_REPLAY_WRITTEN_BEHIND] = "written_behind",
	[WALSPEED_REPLAY_WRITTEN_BY_STARTUP] = "written_by_startup",
	[WALSPEED_REPLAY_WRITTEN_AT_END] = "written_at_end",
	[WALSPEED_REPLAY_SEGMENTS_FETCHED_AHEAD] = "segments_fetched_ahead",
	[WALSPEED_REPLAY_PAGES_REBUILT] = "pages_rebuilt",
	[WALSPEED_REPLAY_PAGES_REBUILT_ON_DEMAND] = "pages_rebuilt_on_demand",
	[WALSPEED_REPLAY_ON_DEMAND_TIME_US] = "on_demand_time_us",
	[WALSPEED_REPLAY_RECORDS_SUPERSEDED] = "records_superseded",
	[WALSPEED_REPLAY_ROUNDS] = "rounds",
};

/* Returns the constant that the view shows for the method. */
const char *
walspeed_read_method_name(WalspeedReadMethod method)
{
	static const char *const names[] = {
		[WALSPEED_READ_NONE] = "none",
		[WALSPEED_READ_HINT] = "hint",
		[WALSPEED_READ_ASYNC] = "async",
	};

	return names[method];
}

static void
init_shmem(void *memory)
{
	walspeed_replay_stats = memory;
	walspeed_report_init(&walspeed_replay_stats->report, walspeed_replay_stats->counters,
						 WALSPEED_NUM_REPLAY_COUNTERS);
}

const WalspeedShmem walspeed_replay_stats_shmem = {
	.name = "walspeed replay statistics",
	.size = sizeof(WalspeedReplayStats),
	.init = init_shmem,
};

/*
 * Returns all counters as name=value pairs for the log, in the current memory
 * context.
 */
char *
walspeed_replay_stats_describe(void)
{
	StringInfoData text;

	initStringInfo(&text);
	for (int i = 0; i < WALSPEED_NUM_REPLAY_COUNTERS; i++)
		appendStringInfo(&text, "%s%s=" UINT64_FORMAT, i > 0 ? " " : "",
						 walspeed_replay_counter_names[i], walspeed_replay_counted(i));
	return text.data;
}
