/*-------------------------------------------------------------------------
 *
 * files.c
 *	  Gives relation files the sizes that stock's redo would have.
 *
 * Stock's redo creates a missing file when a record names it, and extends the
 * file when a record makes a page past its end. The analysis only notes those
 * things. To "settle" a fork is to do them, which comes before any of its pages
 * is rebuilt.
 *
 * So a pending page always lies inside its file. A scan that asks for the size
 * finds the page, and a backend that extends the file, which it does without
 * reading, never makes a new page in the place of a pending one. The space is also
 * taken before the server opens.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "pgstat.h"
#include "postmaster/startup.h"
#include "storage/bufmgr.h"
#include "storage/smgr.h"
#include "walspeed/core/faults.h"
#include "walspeed/replay/restart/files.h"

static void
extend(SMgrRelation file, ForkNumber fork, BlockNumber size, BlockNumber extent)
{
	while (size < extent)
	{
		int			count = Min(extent - size, RELSEG_SIZE);
		instr_time	start = pgstat_prepare_io_time(track_io_timing);

		smgrzeroextend(file, fork, size, count, false);
		pgstat_count_io_op_time(IOOBJECT_RELATION, IOCONTEXT_NORMAL, IOOP_EXTEND, start, 1,
								(uint64) count * BLCKSZ);
		size += count;
	}
}

static void
settle(WalspeedFork *fork)
{
	SMgrRelation file;
	BlockNumber size;

	if (fork == NULL || !fork->unsettled)
		return;
	file = smgropen(fork->locator, INVALID_PROC_NUMBER);
	smgrcreate(file, fork->number, true);
	size = smgrnblocks(file, fork->number);
	if (!WALSPEED_FAULT(NO_SETTLING))
		extend(file, fork->number, size, fork->extent);

	/*
	 * Stock skips the records of a page that is missing. That is right when a
	 * transaction has removed its files, and the crash has lost its abort.
	 */
	walspeed_fork_cancel(fork, Max(size, fork->extent));
	fork->unsettled = false;
	fork->extent = 0;
}

/* Before stock's redo truncates the relation, for which it needs true sizes. */
void
walspeed_settle_relation(const RelFileLocator *locator)
{
	for (ForkNumber number = 0; number <= MAX_FORKNUM; number++)
		settle(walspeed_fork_find(locator, number));
}

/* When the analysis of a round has ended. */
void
walspeed_settle_all(void)
{
	for (WalspeedFork *fork = walspeed_cell(walspeed_chains->forks); fork != NULL; fork = walspeed_cell(fork->next))
	{
		settle(fork);
		ProcessStartupProcInterrupts();
	}
}
