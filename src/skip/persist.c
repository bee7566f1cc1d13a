/*-------------------------------------------------------------------------
 *
 * persist.c
 *	  The two ways to make durable a relation that has skipped WAL.
 *
 * Both run before the commit or prepare record is inserted, so an error aborts
 * the transaction. "Skipping WAL for New RelFileLocator" in PostgreSQL's
 * access/transam/README has the rules.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xloginsert.h"
#include "access/xlogutils.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/fd.h"
#include "walspeed/core/faults.h"
#include "walspeed/os/clock.h"
#include "walspeed/pool/crosscheck.h"
#include "walspeed/pool/lookup.h"
#include "walspeed/pool/write.h"
#include "walspeed/skip/persist.h"

/* Write-back starts after every so many blocks, so the disk works while we do. */
#define WRITEBACK_BLOCKS 256

typedef struct Stopwatch
{
	int64		last_ns;
	double	   *step_us;
} Stopwatch;

/* Charges the time since the last call to that step. */
static void
lap(Stopwatch *watch, WalspeedSkipPhase step)
{
	int64		now_ns = walspeed_now_ns();

	watch->step_us[step] += (now_ns - watch->last_ns) / 1000.0;
	watch->last_ns = now_ns;
}

static BlockNumber
fork_blocks(const WalspeedNewRel *rel, ForkNumber fork)
{
	return BlockNumberIsValid(rel->nblocks[fork]) ? rel->nblocks[fork] : 0;
}

void
walspeed_persist_survey(WalspeedNewRel *rel, RelFileLocator locator, bool truncated)
{
	memset(rel, 0, sizeof(*rel));
	rel->smgr = smgropen(locator, INVALID_PROC_NUMBER);
	rel->truncated = truncated;
	rel->residence = walspeed_lookup_residence(locator);
	for (ForkNumber fork = 0; fork <= MAX_FORKNUM; fork++)
	{
		bool		exists = smgrexists(rel->smgr, fork);

		rel->nblocks[fork] = exists ? smgrnblocks(rel->smgr, fork) : InvalidBlockNumber;
		rel->bulk.files += exists;
		rel->bulk.blocks += fork_blocks(rel, fork);
	}
	rel->bulk.buffered = Min(rel->residence.buffers, rel->bulk.blocks);
}

/* Only a hint, which direct I/O has no use for. */
static void
start_writeback(const WalspeedNewRel *rel, ForkNumber fork, BlockNumber first, BlockNumber end)
{
	end = Min(end, fork_blocks(rel, fork));
	if (first < end && !(io_direct_flags & IO_DIRECT_DATA))
		smgrwriteback(rel->smgr, fork, first, end - first);
}

/*
 * Writes the fork's dirty buffers below "buffered_end", and starts write-back of
 * the whole fork, since its other pages may be waiting in the kernel's cache.
 */
static void
send_fork(const WalspeedNewRel *rel, ForkNumber fork, BlockNumber buffered_end, Stopwatch *watch)
{
	BlockNumber first = 0;

	while (first < buffered_end)
	{
		BlockNumber end = first + Min(buffered_end - first, WRITEBACK_BLOCKS);

		CHECK_FOR_INTERRUPTS();
		walspeed_write_range(rel->smgr, fork, first, end);
		lap(watch, WALSPEED_PHASE_WRITE);
		start_writeback(rel, fork, first, end);
		lap(watch, WALSPEED_PHASE_WRITEBACK);
		first = end;
	}
	start_writeback(rel, fork, first, InvalidBlockNumber);
	lap(watch, WALSPEED_PHASE_WRITEBACK);
}

/*
 * Leaves the relations that are to be synced with no dirty buffer, and with every
 * file under write-back, so that the device works on all of them at once.
 */
static void
send_relations(const WalspeedNewRel *rels, int nrels, Stopwatch *watch)
{
	SMgrRelation *smgrs = palloc_array(SMgrRelation, nrels);
	int			nsmgrs = 0;
	uint64		lookups = 0;
	uint64		hits = 0;

	for (int i = 0; i < nrels; i++)
	{
		if (!rels[i].sync)
			continue;
		smgrs[nsmgrs++] = rels[i].smgr;
		lookups += walspeed_lookup_count(&rels[i].residence);
		hits += rels[i].bulk.buffered;
	}

	if (nsmgrs > 0)
	{
		bool		look_up = walspeed_lookup_pays(lookups, hits);

		if (!look_up)
			FlushRelationsAllBuffers(smgrs, nsmgrs);
		lap(watch, WALSPEED_PHASE_WRITE);
		for (int i = 0; i < nrels; i++)
			for (ForkNumber fork = 0; rels[i].sync && fork <= MAX_FORKNUM; fork++)
				send_fork(&rels[i], fork, look_up ? rels[i].residence.end[fork] : 0, watch);
		walspeed_crosscheck_flushed(smgrs, nsmgrs);
	}
	pfree(smgrs);
}

/*
 * A relation of an aborted subtransaction is still listed. What remains of it is
 * an empty file, which a checkpoint may have removed since the survey.
 */
static bool
fork_exists(const WalspeedNewRel *rel, ForkNumber fork)
{
	return rel->nblocks[fork] == 0 ? smgrexists(rel->smgr, fork) : BlockNumberIsValid(rel->nblocks[fork]);
}

void
walspeed_persist_sync(const WalspeedNewRel *rels, int nrels, double *step_us)
{
	Stopwatch	watch = {walspeed_now_ns(), step_us};
	WalspeedSkipPhase step = WALSPEED_PHASE_WRITEBACK;

	send_relations(rels, nrels, &watch);

	/*
	 * The file that was sent last is synced first. By the time that it has
	 * been written, so have the others, and one commit of the file system's
	 * journal serves them all.
	 *
	 * An empty fork is synced too, and smgrimmedsync() takes in the inactive
	 * segments: either may have been longer on disk before a truncation.
	 */
	for (int i = nrels - 1; i >= 0; i--)
	{
		for (int fork = MAX_FORKNUM; rels[i].sync && fork >= 0; fork--)
		{
			CHECK_FOR_INTERRUPTS();
			if (!fork_exists(&rels[i], fork))
				continue;
			if (!WALSPEED_FAULT(NO_LOAD_SYNC))
				smgrimmedsync(rels[i].smgr, fork);
			lap(&watch, step);
			step = WALSPEED_PHASE_SYNC;
		}
	}
}

/*
 * Pages are logged whole. An access method need not use the standard layout, and
 * what looks like the hole in the middle of a page could be data.
 */
static void
log_relation(const WalspeedNewRel *rel)
{
	Relation	fake = CreateFakeRelcacheEntry(rel->smgr->smgr_rlocator.locator);
	uint64		left = rel->log_blocks;

	for (ForkNumber fork = 0; fork <= MAX_FORKNUM; fork++)
	{
		BlockNumber end = Min(fork_blocks(rel, fork), left);

		if (end > 0)
			log_newpage_range(fake, fork, 0, end, false);
		left -= end;
	}
	Assert(left == 0);
	FreeFakeRelcacheEntry(fake);
}

void
walspeed_persist_log(const WalspeedNewRel *rels, int nrels)
{
	for (int i = 0; i < nrels; i++)
		if (rels[i].log_blocks > 0 && !WALSPEED_FAULT(NO_LOAD_LOG))
			log_relation(&rels[i]);
}
