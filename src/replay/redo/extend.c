/*-------------------------------------------------------------------------
 *
 * extend.c
 *	  Extends files in runs.
 *
 * Stock's redo grows a file by one page at a time, with a system call for each.
 *
 * Here a file grows over all the pages that records in the window will create,
 * one after the other, and over no others, so it ends up as large as under
 * stock. Until then a query may meet empty pages at its end, as it does on a
 * primary.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlogrecovery.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "walspeed/replay/reads/reads.h"
#include "walspeed/replay/redo/extend.h"
#include "walspeed/replay/stats.h"

#define MAX_RUN 1024

/*
 * pages.c calls this when redo is about to create or overwrite the block. The
 * file must exist. If the block is the first past its end, the file may grow
 * over it and those after it.
 */
void
walspeed_extend_ahead(SMgrRelation file, ForkNumber fork, BlockNumber block)
{
	int			run = 1;
	instr_time	start;

	if (fork != MAIN_FORKNUM || block != smgrnblocks(file, fork))
		return;

	/*
	 * The rest of the window may be applied much later, or never, and then
	 * the file would be larger than under stock.
	 */
	if (recoveryTarget != RECOVERY_TARGET_UNSET || recovery_min_apply_delay > 0)
		return;

	while (run < MAX_RUN &&
		   walspeed_reads_will_overwrite(&file->smgr_rlocator.locator, fork, block + run))
		run++;
	if (run == 1)
		return;

	start = pgstat_prepare_io_time(track_io_timing);
	smgrzeroextend(file, fork, block, run, false);
	pgstat_count_io_op_time(IOOBJECT_RELATION, IOCONTEXT_NORMAL, IOOP_EXTEND, start, 1,
							run * BLCKSZ);
	walspeed_replay_count(WALSPEED_REPLAY_PAGES_EXTENDED_AHEAD, run - 1);
}
