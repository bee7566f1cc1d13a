/*-------------------------------------------------------------------------
 *
 * replay.c
 *	  Starts and ends faster replay.
 *
 * PostgreSQL's own loop still decides whether to apply a record, applies it
 * with its own redo routines, and publishes the position. Everything in this
 * directory only prepares for that loop, so that it seldom waits for WAL to be
 * decoded, for a page to be read or for a buffer to be written.
 * docs/internals/replay.md has the design.
 *
 *	replay.c	begins and ends it all, and runs the periodic work
 *	progress.c	logs how far recovery has come
 *	records/	the records ahead of redo; start at window.c
 *	redo/		what redo calls to get a page; start at pages.c
 *	reads/		reads pages ahead of redo; start at reads.c
 *	writes/		keeps buffers free, and syncs files; start at cleaner.c
 *	archive/	restores segments ahead; start at fetch.c
 *	restart/	after a crash, puts redo off page by page; start at restart.c
 *	state.c		whether replay is under way, and who takes part
 *	stats.c		the counters
 *
 * records/ and redo/ use reads/, which uses writes/, as restart/ does. archive/
 * uses none of them. Any file may use state.c and stats.c, and none uses this one.
 *
 * Outside writes/ and restart/, and unless a comment says otherwise, a function
 * runs in the startup process, and a static variable belongs to that process. It
 * replays only once, so most of them are never reset.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog_internal.h"
#include "access/xlogrecovery.h"
#include "miscadmin.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/helpers.h"
#include "walspeed/core/settings.h"
#include "walspeed/os/cpu.h"
#include "walspeed/pool/guess.h"
#include "walspeed/pool/lookup.h"
#include "walspeed/replay/archive/fetch.h"
#include "walspeed/replay/progress.h"
#include "walspeed/replay/reads/depth.h"
#include "walspeed/replay/reads/reads.h"
#include "walspeed/replay/records/decoder.h"
#include "walspeed/replay/records/window.h"
#include "walspeed/replay/replay.h"
#include "walspeed/replay/restart/analysis.h"
#include "walspeed/replay/restart/restart.h"
#include "walspeed/replay/state.h"
#include "walspeed/replay/writes/behind.h"
#include "walspeed/replay/writes/cleaner.h"
#include "walspeed/replay/writes/data_sync.h"
#include "walspeed/seams.h"

/*
 * The postmaster asks how many slots to keep for decoders, and how many for
 * cleaners.
 */
int
walspeed_replay_helpers_of_a_kind(void)
{
	return walspeed_replay_enabled ? 1 : 0;
}

/*
 * Asks for the helpers without waiting for them. Returns the outcome, in
 * words for the log.
 */
static const char *
summon_helpers(void)
{
	if (!IsUnderPostmaster)
		return "no helpers in single-user mode";
	if (!WALSPEED_HELPERS_ALLOWED)
		return "no helpers, as walspeed.debug_helpers is off";

	/*
	 * A crash of the startup process stops the server, but a helper's
	 * restarts it. If some WAL made a helper crash, that would go on for
	 * ever.
	 */
	if (walspeed_helper_caused_restart(WALSPEED_DECODER) || walspeed_helper_caused_restart(WALSPEED_CLEANER))
	{
		walspeed_report_error(&walspeed_replay_stats->report, "a helper crashed, so replay runs without helpers");
		return "no helpers, because one crashed";
	}

	walspeed_helper_summon(WALSPEED_CLEANER);
	if (walspeed_cpu_count() < 2)
		return "a cleaner, and no processor for a decoder";
	walspeed_helper_summon(WALSPEED_DECODER);
	return "a cleaner and a decoder";
}

static const char *
describe_reads(void)
{
	switch (walspeed_depth.method)
	{
		case WALSPEED_READ_HINT:
			return "kernel hints";
		case WALSPEED_READ_ASYNC:
			return "asynchronous reads";
		default:
			return "no reads ahead";
	}
}

/*
 * The window runs this between records. A standby that keeps up comes here
 * after nearly every record, so each part must be cheap when it has nothing
 * to do.
 */
static void
tick(int64 now_ns, XLogRecPtr lsn)
{
	/*
	 * A standby, which may begin with crash recovery, has no checkpoint to
	 * hurry. And writing advances minRecoveryPoint, which would rule out a
	 * second try with an earlier target.
	 */
	walspeed_cleaner_tick(!StandbyMode && recoveryTarget == RECOVERY_TARGET_UNSET);
	walspeed_window_report();
	walspeed_depth_tick(now_ns);
	walspeed_fetch_tick();
	walspeed_progress_tick(now_ns, lsn);
}

/*
 * PerformWalRecovery() calls this before the redo loop, having read the first
 * record, which starts at "lsn". If there is no record to apply, it calls
 * neither this nor walspeed_replay_end().
 */
void
walspeed_replay_begin(XLogRecPtr lsn)
{
	const char *helpers;

	walspeed_restart_begin(lsn);
	if (!walspeed_replay_enabled)
	{
		ereport(LOG, errmsg("walspeed: replay off: PostgreSQL's own, as walspeed.replay is off"));
		return;
	}

	helpers = summon_helpers();
	walspeed_guess_begin();
	walspeed_lookup_for_redo(true);
	walspeed_reads_begin();
	walspeed_depth_begin();
	walspeed_progress_begin(lsn);
	walspeed_window_begin(tick, walspeed_analysis_warm);
	walspeed_replay_state_set(true);
	ereport(LOG, errmsg("walspeed: replay on: %s; %s", describe_reads(), helpers));
}

/*
 * Will recovery now end, and wait for a checkpoint? Only then does it pay to
 * write all dirty pages first. A promotion does not wait for its checkpoint,
 * and the writes would delay it.
 */
static bool
checkpoint_follows(bool reached_target)
{
	if (reached_target)
		return reachedConsistency && recoveryTargetAction == RECOVERY_TARGET_ACTION_PROMOTE &&
			!PromoteIsTriggered();
	return !ArchiveRecoveryRequested ||
		(reachedConsistency && recoveryTarget == RECOVERY_TARGET_UNSET && !PromoteIsTriggered());
}

/*
 * PerformWalRecovery() calls this after the redo loop. Afterwards no read
 * ahead is in flight and no fetch is under way. The helpers have been told to
 * exit, but may not have done so yet.
 */
void
walspeed_replay_end(bool reached_target)
{
	bool		opens_early;

	if (!walspeed_running_window)
		return;

	/* Pages may be rebuilt now, while the cleaner is still there to help. */
	opens_early = walspeed_restart_end();

	/*
	 * The window can report only while it runs, and holds reads until it is
	 * cleared.
	 */
	walspeed_window_clear();
	walspeed_window_report();
	walspeed_replay_state_set(false);
	walspeed_fetch_end();
	walspeed_helper_dismiss(WALSPEED_DECODER);
	walspeed_helper_dismiss(WALSPEED_CLEANER);
	walspeed_depth_end();
	walspeed_reads_end();
	walspeed_lookup_for_redo(false);
	walspeed_guess_end();
	if (!opens_early && checkpoint_follows(reached_target))
		walspeed_write_rest(walspeed_progress_finishing);
	walspeed_progress_end();
}

/*
 * UpdateMinRecoveryPoint() asks this in any process that writes a page and
 * finds minRecoveryPoint unset, as it is during crash recovery.
 *
 * Stock concludes that it will stay unset, and that process never looks
 * again. But a standby that was a primary goes on to archive recovery, where
 * each write must advance it. Otherwise, after a crash, the standby could
 * open for queries while some pages are ahead of the WAL that it has
 * replayed.
 */
bool
walspeed_min_recovery_point_may_be_set(void)
{
	return !WALSPEED_FAULT(STALE_MIN_RECOVERY_POINT);
}
