/*-------------------------------------------------------------------------
 *
 * restart.c
 *	  Recovers from a crash page by page.
 *
 * One pass over the WAL, the "analysis", lists for each page the records that
 * change it. The server can then open. A page is rebuilt when it is first read,
 * or else by the "catch-up" in the background. Nobody sees a page half rebuilt, so
 * no order is needed between a table, its indexes and its maps. Three invariants
 * make that safe:
 *
 * 1. A pending page has no valid buffer. While anybody but the analysis is at
 *    work, it also lies inside its file.
 * 2. No checkpoint or restartpoint has a redo point after a record in a chain.
 * 3. Nothing new is stored. After a second crash, stock or walspeed begins again
 *    at the old checkpoint.
 *
 *	mode.c			decides whether the server may open early
 *	analysis.c		makes chains of the records
 *	chains.c		the index that holds them; chains.h defines the terms
 *	files.c			creates and extends files
 *	chain_reader.c	reads a chain's records again
 *	rebuild.c		applies them to the page
 *	head_start.c	begins on the longest chains during the analysis
 *	pending.c		reads, drops and flushes of pending pages
 *	catch_up.c		rebuilds all pages, and makes checkpoints wait
 *	opening.c		ends recovery without a checkpoint
 *
 * docs/internals/restart.md has the design.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogrecovery.h"
#include "walspeed/core/faults.h"
#include "walspeed/replay/restart/analysis.h"
#include "walspeed/replay/restart/catch_up.h"
#include "walspeed/replay/restart/chains.h"
#include "walspeed/replay/restart/mode.h"
#include "walspeed/replay/restart/restart.h"
#include "walspeed/replay/stats.h"
#include "walspeed/replay/writes/checkpointer_access.h"
#include "walspeed/replay/writes/forecast.h"
#include "walspeed/seams.h"

/* These are the startup process's. The first points into shared memory. */
static const ControlFileData *control_file;
static DBState state_found;
static bool given_up;

/* Before recovery changes pg_control. */
void
walspeed_restart_startup(const ControlFileData *control, bool wal_given_up)
{
	control_file = control;
	state_found = control->state;
	given_up = wal_given_up;
}

/* Before the first record, which starts at "lsn". */
void
walspeed_restart_begin(XLogRecPtr lsn)
{
	int			workers = WALSPEED_HELPERS_ALLOWED ? walspeed_rebuilder_count() : 0;

	walspeed_restart_choose(control_file, state_found);

	/*
	 * That consent lasts until the next checkpoint, and must not cover damage
	 * to new commits.
	 */
	if (given_up)
		walspeed_restart_stay_closed(WALSPEED_RESTART_SERIAL, "WAL has been given up with pg_walspeed");
	if (walspeed_replay_stats->restart == WALSPEED_RESTART_SERIAL)
		return;
	walspeed_analysis_begin(control_file, lsn);
	ereport(LOG,
			errmsg_plural("walspeed: restart %s: %d worker", "walspeed: restart %s: %d workers", workers,
						  walspeed_restart_name(walspeed_replay_stats->restart), workers));
}

/*
 * After the last record. Returns true if the server will open with no checkpoint,
 * and otherwise leaves no page pending.
 */
bool
walspeed_restart_end(void)
{
	if (walspeed_analysing)
	{
		/* The checkpoint has no page to write, so it may as well come first. */
		if (pg_atomic_read_u64(&walspeed_chains->bytes) == 0 && walspeed_replay_counted(WALSPEED_REPLAY_ROUNDS) == 0)
			walspeed_restart_stay_closed(WALSPEED_RESTART_PARALLEL, "WAL changes no page");
		walspeed_restart_confirm(control_file, GetXLogReplayRecPtr(NULL) - control_file->checkPointCopy.redo);
		walspeed_chains->is_last = true;
		walspeed_analysis_end();
	}
	if (walspeed_replay_stats->restart == WALSPEED_RESTART_INSTANT)
		return true;
	if (walspeed_replay_counted(WALSPEED_REPLAY_ROUNDS) > 0)
		ereport(LOG,
				errmsg("walspeed: restart rebuilt " UINT64_FORMAT " pages in %.2f s",
					   walspeed_replay_counted(WALSPEED_REPLAY_PAGES_REBUILT), walspeed_analysis_rebuild_seconds()));
	return false;
}

/* Returns false unless the server has opened early, and has yet to complete a checkpoint. */
bool
walspeed_restart_seconds_left(double *seconds)
{
	XLogRecPtr	redo;
	TimeLineID	tli;

	if (walspeed_replay_stats->restart != WALSPEED_RESTART_INSTANT)
		return false;
	GetOldestRestartPoint(&redo, &tli);
	if (redo >= walspeed_chains->end)
		return false;
	if (walspeed_checkpoint_is_running() && GetRedoRecPtr() >= walspeed_chains->end)
		*seconds = walspeed_running_checkpoint_seconds();
	else
		*seconds = walspeed_catch_up_seconds_left();
	return true;
}
