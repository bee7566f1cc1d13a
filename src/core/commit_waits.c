/*-------------------------------------------------------------------------
 *
 * commit_waits.c
 *	  How long commits wait for their flush, and for a synchronous standby.
 *
 * The views show these waits, and a bulk load learns from them how much it
 * holds others up. The stock engine's commits are timed too, so that an
 * operator can compare. All of this is safe in a critical section.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "common/pg_prng.h"
#include "walspeed/core/commit_waits.h"
#include "walspeed/core/stats.h"
#include "walspeed/os/clock.h"
#include "walspeed/seams.h"

/* Of brief flushes, one in this many is timed. */
#define SAMPLE_SIZE 16

static pg_atomic_uint64 *last_end_ns;	/* of any timed commit's wait */
static WalspeedCommitWaits own; /* this process's share of the counters */
static int64 released_ns;		/* this process's too */

static void
init_shmem(void *memory)
{
	last_end_ns = memory;
	pg_atomic_init_u64(last_end_ns, 0);
}

const WalspeedShmem walspeed_commit_waits_shmem = {
	.name = "walspeed commit waits",
	.size = sizeof(pg_atomic_uint64),
	.init = init_shmem,
};

/*
 * The sample is random, or it could keep step with a pattern in the workload,
 * or miss all sessions that commit once. A bulk load needs every wait, but has
 * a choice to make only under wal_level = minimal.
 */
int64
walspeed_commit_wait_begin(bool brief)
{
	if (brief && XLogIsNeeded() && pg_prng_uint32(&pg_global_prng_state) % SAMPLE_SIZE != 0)
		return 0;
	return walspeed_now_ns();
}

/* XLogFlush() calls this for a timed commit, once its WAL is durable. */
void
walspeed_commit_wait_end(int64 began_ns)
{
	int64		now_ns = walspeed_now_ns();
	int64		wait_ns = now_ns - began_ns;

	own.commits++;
	own.wait_ns += wait_ns;
	walspeed_count(WALSPEED_TIMED_COMMITS, 1);
	walspeed_count(WALSPEED_COMMIT_WAIT_NS, wait_ns);
	walspeed_count_latency(WALSPEED_COMMIT_WAITS, wait_ns);
	if ((int64) pg_atomic_exchange_u64(last_end_ns, now_ns) > began_ns)
		walspeed_count(WALSPEED_CONCURRENT_COMMITS, 1);
	walspeed_stats_age(now_ns);
}

WalspeedCommitWaits
walspeed_commit_waits_of_all(void)
{
	WalspeedCommitWaits all;

	all.commits = pg_atomic_read_u64(walspeed_counter(WALSPEED_TIMED_COMMITS));
	all.wait_ns = pg_atomic_read_u64(walspeed_counter(WALSPEED_COMMIT_WAIT_NS));
	return all;
}

WalspeedCommitWaits
walspeed_commit_waits_of_others(void)
{
	WalspeedCommitWaits others = walspeed_commit_waits_of_all();

	others.commits -= own.commits;
	others.wait_ns -= own.wait_ns;
	return others;
}

/* SyncRepWaitForLSN() calls these two, only if it does have to wait. */
int64
walspeed_standby_wait_begin(void)
{
	return walspeed_now_ns();
}

void
walspeed_standby_wait_end(int64 began_ns)
{
	released_ns = walspeed_now_ns();
	walspeed_count(WALSPEED_STANDBY_WAITS, 1);
	walspeed_count(WALSPEED_STANDBY_WAIT_NS, released_ns - began_ns);
}

int64
walspeed_standby_released_ns(void)
{
	return released_ns;
}
