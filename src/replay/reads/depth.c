/*-------------------------------------------------------------------------
 *
 * depth.c
 *	  How, and how deep, replay reads ahead at present.
 *
 * The depth is the number of reads that may be started for records that are not
 * yet applied. Too few leave redo waiting for the disk. Too many waste system
 * calls on cached pages, and take the disk from a standby's queries.
 *
 * This file applies the settings and measures how long redo waits, one sample
 * at a time. depth_policy.c turns each sample into a depth. All state here is
 * the startup process's.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <sys/resource.h>

#include "access/xlogprefetcher.h"
#include "miscadmin.h"
#include "storage/aio.h"
#include "storage/bufmgr.h"
#include "storage/fd.h"
#include "storage/io_worker.h"
#include "storage/pmsignal.h"
#include "storage/proc.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/settings.h"
#include "walspeed/os/clock.h"
#include "walspeed/replay/reads/async.h"
#include "walspeed/replay/reads/depth.h"
#include "walspeed/replay/reads/depth_policy.h"
#include "walspeed/replay/state.h"
#include "walspeed/seams.h"

#define MAX_DEPTH 1024

/* With walspeed.replay_reads set, reads go ahead even if redo never waits. */
#define MIN_REQUESTED_DEPTH 16

#define SAMPLE_NS INT64CONST(25000000)

/* No read from the page cache takes this long. */
#define STALL_NS INT64CONST(30000)

WalspeedDepth walspeed_depth;

static WalspeedDepthPolicy policy;

/* The present sample. The rest of it is in walspeed_depth. */
static int64 sample_start_ns;
static int64 stall_ns;
static int64 stalls;

/*
 * Direct I/O bypasses the kernel's cache, so hints are useless there.
 * Otherwise they are the cheaper way, and the default.
 */
static WalspeedReadMethod
choose_method(void)
{
	bool		direct = (io_direct_flags & IO_DIRECT_DATA) != 0;
	bool		can_async = io_method == IOMETHOD_WORKER ? IsUnderPostmaster : io_method != IOMETHOD_SYNC;

	if (recovery_prefetch == RECOVERY_PREFETCH_OFF || maintenance_io_concurrency == 0)
		return WALSPEED_READ_NONE;
	if (can_async && (walspeed_replay_reads == WALSPEED_REPLAY_READS_ASYNC ||
					  (walspeed_replay_reads == WALSPEED_REPLAY_READS_AUTO && direct)))
		return WALSPEED_READ_ASYNC;
	return direct ? WALSPEED_READ_NONE : WALSPEED_READ_HINT;
}

static int
least_depth(void)
{
	return walspeed_replay_reads == WALSPEED_REPLAY_READS_AUTO ? 0 : MIN_REQUESTED_DEPTH;
}

static int
most_depth(void)
{
	int			most = MAX_DEPTH;

	if (walspeed_depth.method == WALSPEED_READ_NONE)
		return 0;
	if (walspeed_depth.method == WALSPEED_READ_ASYNC)
		most = walspeed_async_capacity();
	if (!walspeed_may_tune(WALSPEED_TUNE_MAINTENANCE_IO_CONCURRENCY))
		most = Min(most, maintenance_io_concurrency);
	return most;
}

/* One worker does one read at a time, so the depth needs as many workers. */
static void
request_io_workers(int wanted)
{
	if (io_method != IOMETHOD_WORKER || !IsUnderPostmaster ||
		wanted == walspeed_io_workers_requested())
		return;
	walspeed_io_workers_request(wanted);

	/* Any signal makes the postmaster look at its children. */
	SendPostmasterSignal(PMSIGNAL_BACKGROUND_WORKER_CHANGE);
}

/*
 * The postmaster asks this in place of reading io_workers. It must not trust
 * shared memory, so the request is kept within bounds.
 */
int
walspeed_io_workers(void)
{
	int			wanted = walspeed_io_workers_requested();

	if (wanted <= io_workers || !walspeed_may_tune(WALSPEED_TUNE_IO_WORKERS))
		return io_workers;
	return Min(wanted, MAX_IO_WORKERS);
}

/* Puts the decision into effect, and shows it in the view. */
static void
publish(void)
{
	int			workers = 0;

	walspeed_depth.depth = policy.depth;
	walspeed_replay_stats->read_method = walspeed_depth.method;
	walspeed_replay_stats->depth = policy.depth;
	walspeed_replay_stats->depth_limit = most_depth();

	/* Workers are kept while the depth wavers: starting them is not free. */
	if (walspeed_depth.method == WALSPEED_READ_ASYNC)
		workers = Max(walspeed_io_workers_requested(), Min(policy.depth, MAX_IO_WORKERS));
	request_io_workers(workers);
}

static void
start_sample(int64 now_ns)
{
	sample_start_ns = now_ns;
	stall_ns = stalls = 0;
	walspeed_depth.reads = 0;
	walspeed_depth.idle_ns = 0;
	walspeed_depth.limited = false;
}

/* replay.c calls this before the window examines any record. */
void
walspeed_depth_begin(void)
{
	start_sample(walspeed_now_ns());
	walspeed_depth_tick(sample_start_ns);
}

/*
 * Takes up changed settings, and decides anew if the sample is complete. Any
 * time will do, even within a record, since reads that have started are not
 * affected.
 */
void
walspeed_depth_tick(int64 now_ns)
{
	WalspeedDepthSample sample = {
		.busy_ns = now_ns - sample_start_ns - walspeed_depth.idle_ns,
		.stall_ns = stall_ns,
		.reads = walspeed_depth.reads,
		.limited = walspeed_depth.limited,
		.stalls = stalls,
	};

	walspeed_depth.method = choose_method();
	walspeed_depth.lost |= WALSPEED_FAULT(HINTS_LOST);

	/* With no read ahead, a little waiting is proof enough. */
	if (sample.busy_ns >= SAMPLE_NS || (policy.depth == 0 && stall_ns > SAMPLE_NS / 32))
	{
		walspeed_depth.lost |= walspeed_depth_reads_are_lost(&policy, &sample);
		walspeed_depth_update(&policy, &sample, least_depth(), most_depth());
		start_sample(now_ns);
	}
	walspeed_depth_clamp(&policy, least_depth(), most_depth());
	publish();
}

/*
 * Has the process slept since the last call? Being preempted, or faulting
 * memory in, is slow too, but no read ahead cures it.
 */
static bool
slept_lately(void)
{
	static long sleeps;
	long		before = sleeps;
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	sleeps = usage.ru_nvcsw;
	return sleeps != before;
}

/*
 * pages.c and reads.c call this when redo has got a page that it began to
 * wait for at since_ns.
 */
void
walspeed_depth_waited(int64 since_ns)
{
	int64		now_ns = walspeed_now_ns();

	walspeed_depth.reads++;
	if (now_ns - since_ns < STALL_NS || !slept_lately())
		return;
	stall_ns += now_ns - since_ns;
	stalls++;
	walspeed_replay_count(WALSPEED_REPLAY_STALLS, 1);
	walspeed_replay_count(WALSPEED_REPLAY_STALL_TIME_US, (now_ns - since_ns) / NS_PER_US);
	walspeed_depth_tick(now_ns);
}

/*
 * replay.c calls this after redo. The postmaster then retires the extra I/O
 * workers.
 */
void
walspeed_depth_end(void)
{
	walspeed_depth.method = WALSPEED_READ_NONE;
	policy.depth = 0;
	publish();
}
