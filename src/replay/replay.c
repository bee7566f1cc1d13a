/*-------------------------------------------------------------------------
 *
 * replay.c
 *	  Starts and ends faster replay.
 *
 * PostgreSQL's own loop still decides whether to apply a record, applies it with
 * its own redo routines, and publishes the position. The rest is here:
 *
 * window.c      the records ahead of redo, in place of PostgreSQL's prefetcher
 * wal_file.c    large reads of WAL
 * decoder.c     a helper that decodes WAL; feed.c takes its records
 * reads.c       which pages to read ahead; async.c reads them; depth.c, how many
 * dense_policy.c  when to hint a page's neighbours too
 * warm.h        the processor's cache
 * pages.c       finding a page's buffer; extend.c grows files
 * cleaner.c     a helper that keeps buffers free; prefault.c readies new ones
 * behind.c      writing ahead of the final checkpoint
 * data_sync.c   syncing the data directory beside redo
 * fetch.c       restoring segments from the archive ahead
 * progress.c    the log
 *
 * docs/replay.md has the design.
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
#include "walspeed/replay/state.h"
#include "walspeed/replay/writes/behind.h"
#include "walspeed/replay/writes/cleaner.h"
#include "walspeed/replay/writes/data_sync.h"
#include "walspeed/seams.h"

/* How many decoders there may be, and how many cleaners. */
int
walspeed_replay_helpers_of_a_kind(void)
{
	return walspeed_replay_enabled ? 1 : 0;
}

/* Returns the outcome, in words for the log. */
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

/* Runs every few hundred records, and after each wait for WAL. */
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

/* The first record, which starts at "lsn", has been read. */
void
walspeed_replay_begin(XLogRecPtr lsn)
{
	const char *helpers;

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
	walspeed_window_begin(tick);
	walspeed_replay_state_set(true);
	ereport(LOG, errmsg("walspeed: replay on: %s; %s", describe_reads(), helpers));
}

/* Will recovery now end, and wait for a checkpoint? */
static bool
checkpoint_follows(bool reached_target)
{
	if (reached_target)
		return reachedConsistency && recoveryTargetAction == RECOVERY_TARGET_ACTION_PROMOTE &&
			!PromoteIsTriggered();
	return !ArchiveRecoveryRequested ||
		(reachedConsistency && recoveryTarget == RECOVERY_TARGET_UNSET && !PromoteIsTriggered());
}

/* No more records will be applied. */
void
walspeed_replay_end(bool reached_target)
{
	if (!walspeed_running_window)
		return;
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
	if (checkpoint_follows(reached_target))
		walspeed_write_rest();
	walspeed_progress_end();
}

/*
 * A process that writes a page during crash recovery finds minRecoveryPoint
 * unset, and stock concludes that it will stay so. But a standby that was a
 * primary goes on to archive recovery, where each write must advance it.
 */
bool
walspeed_min_recovery_point_may_be_set(void)
{
	return !WALSPEED_FAULT(STALE_MIN_RECOVERY_POINT);
}
