/*-------------------------------------------------------------------------
 *
 * commit_waits.c
 *	  How long commits wait for their flush.
 *
 * This tells a bulk load how much it holds others up. No load has a choice to
 * make above wal_level = minimal, so nothing is timed there.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "port/atomics.h"
#include "walspeed/core/commit_waits.h"
#include "walspeed/os/clock.h"

typedef struct SharedWaits
{
	pg_atomic_uint64 commits;
	pg_atomic_uint64 wait_ns;
} SharedWaits;

static SharedWaits *all;
static WalspeedCommitWaits own; /* this process's share of that */

static void
init_shmem(void *memory)
{
	all = memory;
	pg_atomic_init_u64(&all->commits, 0);
	pg_atomic_init_u64(&all->wait_ns, 0);
}

const WalspeedShmem walspeed_commit_waits_shmem = {
	.name = "walspeed commit waits",
	.size = sizeof(SharedWaits),
	.init = init_shmem,
};

int64
walspeed_commit_wait_begin(void)
{
	return XLogIsNeeded() ? 0 : walspeed_now_ns();
}

void
walspeed_commit_wait_end(int64 began_ns)
{
	int64		wait_ns;

	if (XLogIsNeeded())
		return;
	wait_ns = walspeed_now_ns() - began_ns;
	own.commits++;
	own.wait_ns += wait_ns;
	pg_atomic_fetch_add_u64(&all->commits, 1);
	pg_atomic_fetch_add_u64(&all->wait_ns, wait_ns);
}

WalspeedCommitWaits
walspeed_commit_waits_of_others(void)
{
	WalspeedCommitWaits others;

	others.commits = pg_atomic_read_u64(&all->commits) - own.commits;
	others.wait_ns = pg_atomic_read_u64(&all->wait_ns) - own.wait_ns;
	return others;
}
