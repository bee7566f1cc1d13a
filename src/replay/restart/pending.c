/*-------------------------------------------------------------------------
 *
 * pending.c
 *	  Keeps the buffer pool from showing or losing a pending page.
 *
 * A pending page is like a dirty buffer whose contents are kept in WAL. It never
 * has a valid buffer, so whoever wants it misses the pool, and we rebuild it in
 * the place of the read. The buffer's I/O flag lets one process do that while the
 * others wait. And whatever drops or flushes a relation's buffers must do the same
 * to its pending pages.
 *
 * A backend has the relation locked, so its page cannot be dropped meanwhile. The
 * catch-up takes no such lock, and could leave a dirty buffer of a file that is
 * gone. It holds the fork's LWLock instead, for which a drop waits.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlogutils.h"
#include "miscadmin.h"
#include "storage/aio.h"
#include "storage/freespace.h"
#include "utils/rel.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/injection.h"
#include "walspeed/os/clock.h"
#include "walspeed/pool/write.h"
#include "walspeed/replay/restart/head_start.h"
#include "walspeed/replay/restart/pending.h"
#include "walspeed/replay/stats.h"
#include "walspeed/seams.h"

/* The index's lock holds off interrupts, so it is let go after this many pages. */
#define FLUSH_BATCH 256

/* This process is in store_free_space(). */
static bool storing_free_space;

static WalspeedChain *
chain_of(const BufferTag *tag)
{
	RelFileLocator locator = BufTagGetRelFileLocator(tag);

	return walspeed_chain_find(walspeed_fork_find(&locator, BufTagGetForkNum(tag)), tag->blockNum);
}

/*
 * The caller has the buffer pinned, and has found it invalid. Returns whether it
 * is valid now, and sets *rebuilt if that is our doing.
 */
static bool
fill(BufferDesc *buffer, SMgrRelation file, bool *rebuilt)
{
	WalspeedChain *chain;
	bool		dirty;

	if (!StartBufferIO(buffer, true, false))
		return true;

	LWLockAcquire(&walspeed_chains->lock, LW_SHARED);
	chain = chain_of(&buffer->tag);
	*rebuilt = walspeed_chain_is_pending(chain);
	if (*rebuilt)
	{
		if (!AmRegularBackendProcess())
			WALSPEED_INJECTION_POINT("catch-up-rebuilds");
		dirty = walspeed_rebuild(chain, file, &buffer->tag, walspeed_head_start_take(chain),
								 BufferGetPage(BufferDescriptorGetBuffer(buffer)));
		TerminateBufferIO(buffer, false, BM_VALID | (dirty ? BM_DIRTY | BM_JUST_DIRTIED : 0), true, false);
		walspeed_replay_count(WALSPEED_REPLAY_PAGES_REBUILT, 1);

		/*
		 * Only now may a checkpoint begin, since it will find the buffer
		 * dirty. And our pin keeps the page from being evicted while it still
		 * counts as pending, after which it would be rebuilt over later
		 * changes.
		 */
		walspeed_chain_applied(chain);
	}
	else
		TerminateBufferIO(buffer, false, 0, true, false);
	LWLockRelease(&walspeed_chains->lock);
	return *rebuilt;
}

/*
 * PinBufferForBlock() calls this when it has pinned a shared buffer that is not
 * valid. Every kind of read passes there before it starts any I/O. Returns true
 * if the page was pending, and the buffer is now valid.
 */
bool
walspeed_pending_read(BufferDesc *buffer, SMgrRelation file)
{
	bool		pending;
	bool		rebuilt = false;
	int64		start_ns;

	if (likely(walspeed_pages_pending() == 0))
		return false;
	LWLockAcquire(&walspeed_chains->lock, LW_SHARED);
	pending = walspeed_chain_is_pending(chain_of(&buffer->tag));
	LWLockRelease(&walspeed_chains->lock);
	if (!pending)
		return false;

	/*
	 * Others may need the reads that a stream has staged, and we may wait for
	 * them.
	 */
	pgaio_submit_staged();
	start_ns = walspeed_now_ns();
	pending = fill(buffer, file, &rebuilt);
	if (!storing_free_space && !InRecovery)
	{
		walspeed_replay_count(WALSPEED_REPLAY_PAGES_REBUILT_ON_DEMAND, rebuilt);
		walspeed_replay_count(WALSPEED_REPLAY_ON_DEMAND_TIME_US, (walspeed_now_ns() - start_ns) / NS_PER_US);
	}
	return pending;
}

static void
rebuild_if_pending(WalspeedChain *chain)
{
	const WalspeedFork *fork = walspeed_cell(chain->fork);
	SMgrRelation file;
	BufferDesc *buffer;
	bool		valid;
	bool		rebuilt;

	if (!walspeed_chain_is_pending(chain))
		return;

	/* ReadBuffer() would read the file if the chain were cancelled just now. */
	file = smgropen(fork->locator, INVALID_PROC_NUMBER);
	buffer = walspeed_bufmgr_pin(file, fork->number, chain->block, &valid);
	if (!valid)
		(void) fill(buffer, file, &rebuilt);
	ReleaseBuffer(BufferDescriptorGetBuffer(buffer));
}

/*
 * XLogRecordPageWithFreeSpace() asks this before it uses that block of the map.
 * Outside recovery, a file may be extended only under a lock that we cannot take.
 */
bool
walspeed_free_space_has_no_page(const RelFileLocator *locator, BlockNumber block)
{
	SMgrRelation file;

	if (!storing_free_space)
		return false;
	file = smgropen(*locator, INVALID_PROC_NUMBER);
	if (!smgrexists(file, FSM_FORKNUM) || block >= smgrnblocks(file, FSM_FORKNUM))
		return true;
	WALSPEED_INJECTION_POINT("catch-up-stores-free-space");
	return false;
}

/* Without this, space that VACUUM had freed could stay unused for long. */
static void
store_free_space(WalspeedChain *chain)
{
	const WalspeedFork *fork = walspeed_cell(chain->fork);
	uint32		space;

	if (pg_atomic_read_membarrier_u32(&chain->state) != WALSPEED_CHAIN_APPLIED)
		return;
	space = pg_atomic_exchange_u32(&chain->free_space, WALSPEED_NO_FREE_SPACE);
	if (space == WALSPEED_NO_FREE_SPACE)
		return;
	storing_free_space = true;
	XLogRecordPageWithFreeSpace(fork->locator, chain->block, space);
	storing_free_space = false;
}

/*
 * For the catch-up, which holds the index's lock. Rebuilds the page, unless a
 * backend has, and in either case records its free space.
 */
void
walspeed_pending_finish(WalspeedChain *chain)
{
	WalspeedFork *fork = walspeed_cell(chain->fork);

	/* Shared locks pass a waiter, so a stream of them could keep it out. */
	while (pg_atomic_read_u32(&fork->waiters) > 0)
		pg_usleep(100);
	LWLockAcquire(&fork->lock, LW_SHARED);
	rebuild_if_pending(chain);
	store_free_space(chain);
	LWLockRelease(&fork->lock);
}

/*
 * For the analysis, before it makes a page pending that may be in the pool. The
 * chain will then start from the file.
 */
void
walspeed_pending_evict(const WalspeedChain *chain)
{
	const WalspeedFork *fork = walspeed_cell(chain->fork);
	SMgrRelation file = smgropen(fork->locator, INVALID_PROC_NUMBER);

	walspeed_write_range(file, fork->number, chain->block, chain->block + 1);
	walspeed_bufmgr_drop_range(file, fork->number, chain->block, chain->block + 1);
}

/*
 * Takes the index's lock, unless the index is empty. It may be in use with no
 * page pending, since the catch-up still stores free space then.
 */
static bool
lock_index(void)
{
	if (likely(pg_atomic_read_u64(&walspeed_chains->bytes) == 0))
		return false;
	LWLockAcquire(&walspeed_chains->lock, LW_SHARED);
	return true;
}

/* Returns when the catch-up is done with whatever pages of the fork it had begun on. */
static void
await_catch_up(WalspeedFork *fork)
{
	pg_atomic_fetch_add_u32(&fork->waiters, 1);
	LWLockAcquire(&fork->lock, LW_EXCLUSIVE);
	LWLockRelease(&fork->lock);
	pg_atomic_fetch_sub_u32(&fork->waiters, 1);
}

static void
cancel(WalspeedFork *fork, BlockNumber first)
{
	if (fork == NULL || WALSPEED_FAULT(NO_CANCELLING))
		return;
	walspeed_fork_cancel(fork, first);

	/*
	 * The analysis must not create the file again. A truncation has settled
	 * it.
	 */
	fork->unsettled = false;
	fork->extent = 0;

	/*
	 * Whoever had begun on one of the pages must be done before its buffer is
	 * dropped.
	 */
	if (!WALSPEED_FAULT(NO_CATCH_UP_LOCK))
		await_catch_up(fork);
}

/* For DropRelationBuffers(), before it drops any, and in a critical section. */
void
walspeed_pending_drop_tails(SMgrRelation file, const ForkNumber *forks, int nforks, const BlockNumber *firsts)
{
	if (!lock_index())
		return;
	for (int i = 0; i < nforks; i++)
		cancel(walspeed_fork_find(&file->smgr_rlocator.locator, forks[i]), firsts[i]);
	LWLockRelease(&walspeed_chains->lock);
}

/* For DropRelationsAllBuffers(), likewise. None of the relations is temporary. */
void
walspeed_pending_drop_relations(SMgrRelation *files, int count)
{
	if (!lock_index())
		return;
	for (int i = 0; i < count; i++)
		for (ForkNumber number = 0; number <= MAX_FORKNUM; number++)
			cancel(walspeed_fork_find(&files[i]->smgr_rlocator.locator, number), 0);
	LWLockRelease(&walspeed_chains->lock);
}

/* For DropDatabaseBuffers(), likewise. */
void
walspeed_pending_drop_database(Oid database)
{
	if (!lock_index())
		return;
	for (WalspeedFork *fork = walspeed_cell(walspeed_chains->forks); fork != NULL; fork = walspeed_cell(fork->next))
		if (fork->locator.dbOid == database)
			cancel(fork, 0);
	LWLockRelease(&walspeed_chains->lock);
}

/* Finishes some of the fork's pages, from "first" on. Returns whether more may follow. */
static bool
finish_batch(const RelFileLocator *locator, ForkNumber number, uint64 first)
{
	WalspeedFork *fork;
	bool		more = false;

	if (!lock_index())
		return false;
	fork = walspeed_fork_find(locator, number);
	if (fork != NULL)
	{
		for (uint64 block = first; block < first + FLUSH_BATCH; block++)
		{
			WalspeedChain *chain = walspeed_chain_find(fork, block);

			if (chain != NULL)
				walspeed_pending_finish(chain);
		}
		more = first + FLUSH_BATCH < fork->span;
		if (!more)
			await_catch_up(fork);
	}
	LWLockRelease(&walspeed_chains->lock);
	return more;
}

/*
 * For FlushRelationBuffers(), whose callers go on to read the relation's files.
 * Rebuilds its pending pages, so that it finds them in the pool. Afterwards the
 * catch-up has nothing left to store in the free space map either.
 */
void
walspeed_pending_flush_relation(Relation relation)
{
	if (WALSPEED_FAULT(NO_REBUILD_FOR_COPY))
		return;
	for (ForkNumber number = 0; number <= MAX_FORKNUM; number++)
		for (uint64 first = 0; finish_batch(&relation->rd_locator, number, first); first += FLUSH_BATCH)
			CHECK_FOR_INTERRUPTS();
}
