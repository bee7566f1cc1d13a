/*-------------------------------------------------------------------------
 *
 * tuner.c
 *	  The plan by which an engine writes to a block device.
 *
 * The disk engine, and a ring on a disk, report each write here and ask here
 * how to do the next. This file only keeps the policy's state in shared memory.
 *
 *   tuning_policy.c  the measuring and the deciding
 *   status.c         what is in force and why, for the log and the views
 *
 * docs/internals/commit.md has the design.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "port/atomics.h"
#include "storage/spin.h"
#include "walspeed/commit/tuning/tuner.h"
#include "walspeed/core/commit_waits.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/stats.h"
#include "walspeed/os/clock.h"

typedef struct Tuner
{
	/* Copies of the results, which every commit reads without the lock. */
	pg_atomic_uint32 plan;
	pg_atomic_uint32 settled;
	pg_atomic_uint64 latency_ns;

	/* Every write changes these, so they get cache lines of their own. */
	char		padding[PG_CACHE_LINE_SIZE];
	slock_t		lock;
	WalspeedTuning tuning;
} Tuner;

static Tuner *tuner;

/* The postmaster's, for each time that it sets up shared memory. */
static WalspeedPlan initial_plan;
static bool files_are_archived;

static void
init_shmem(void *memory)
{
	tuner = memory;
	SpinLockInit(&tuner->lock);
	walspeed_tuning_init(&tuner->tuning, initial_plan, files_are_archived);
	pg_atomic_init_u32(&tuner->plan, tuner->tuning.plan);
	pg_atomic_init_u32(&tuner->settled, tuner->tuning.settled);
	pg_atomic_init_u64(&tuner->latency_ns, 0);
}

const WalspeedShmem walspeed_tuner_shmem = {
	.name = "walspeed tuner",
	.size = sizeof(Tuner),
	.init = init_shmem,
};

void
walspeed_tuner_configure(WalspeedPlan initial, bool archiving)
{
	initial_plan = initial;
	files_are_archived = archiving;
}

/* For crash tests: any plan at all, and another after every few writes. */
static WalspeedPlan
restless_plan(void)
{
	uint64		writes = pg_atomic_read_u64(walspeed_counter(WALSPEED_WRITES));
	uint32		bits = murmurhash32(writes / 3 + 1);
	WalspeedPlan plan = bits % (2 * WALSPEED_PLAN_BULK);

	/*
	 * Half of the plans overlap, since those leave the most in flight at a
	 * change.
	 */
	return plan & WALSPEED_PLAN_OVERLAP ? (plan | WALSPEED_PLAN_DIRECT) & ~WALSPEED_PLAN_ONE_WRITE : plan;
}

WalspeedPlan
walspeed_tuner_plan(void)
{
	return WALSPEED_RESTLESS ? restless_plan() : pg_atomic_read_u32(&tuner->plan);
}

/* A setting can be shown before shared memory exists. */
WalspeedPlan
walspeed_tuner_settled_plan(void)
{
	return tuner ? pg_atomic_read_u32(&tuner->settled) : 0;
}

int64
walspeed_tuner_latency_ns(void)
{
	return pg_atomic_read_u64(&tuner->latency_ns);
}

void
walspeed_tuner_observe(int64 began_ns, int64 ended_ns, uint32 wal_bytes, WalspeedPlan mattered)
{
	WalspeedTuning *tuning = &tuner->tuning;
	WalspeedWriteSample sample = {.now_ns = ended_ns,.latency_ns = ended_ns - began_ns,.wal_bytes = wal_bytes,.mattered = mattered};
	WalspeedCommitWaits waits = walspeed_commit_waits_of_all();

	sample.commits = waits.commits;
	sample.commit_wait_ns = waits.wait_ns + pg_atomic_read_u64(walspeed_counter(WALSPEED_STANDBY_WAIT_NS));
	sample.read_back_bytes = pg_atomic_read_u64(walspeed_counter(WALSPEED_READ_BACK_BYTES));

	SpinLockAcquire(&tuner->lock);
	walspeed_tuning_observe(tuning, &sample);

	/*
	 * A store that changes nothing would still take the line from every
	 * reader.
	 */
	if (tuning->window.writes == 0 || tuning->latency_ns != walspeed_tuner_latency_ns())
	{
		pg_atomic_write_u32(&tuner->plan, tuning->plan);
		pg_atomic_write_u32(&tuner->settled, tuning->settled);
		pg_atomic_write_u64(&tuner->latency_ns, tuning->latency_ns);
		pg_atomic_write_u64(&walspeed_stats->write_latency_us, tuning->latency_ns / NS_PER_US);
	}
	SpinLockRelease(&tuner->lock);
}

void
walspeed_tuner_read(WalspeedTuning *tuning)
{
	SpinLockAcquire(&tuner->lock);
	*tuning = tuner->tuning;
	SpinLockRelease(&tuner->lock);
}
