/*-------------------------------------------------------------------------
 *
 * mode.c
 *	  Decides how the server recovers from a crash.
 *
 * The mode begins as walspeed.restart says, and can only fall from there. If we
 * know before the analysis that the server cannot open early, replay is serial:
 * "parallel" decodes each record twice, and gains only where processors are to
 * spare. A reason that turns up later leaves the pages to be rebuilt first.
 *
 * analysis.c has the reasons that lie in WAL.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <sys/statvfs.h>

#include "access/commit_ts.h"
#include "access/twophase.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogrecovery.h"
#include "miscadmin.h"
#include "replication/walsender.h"
#include "storage/ipc.h"
#include "storage/lock.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/helpers.h"
#include "walspeed/replay/restart/catch_up.h"
#include "walspeed/replay/restart/chains.h"
#include "walspeed/replay/restart/mode.h"
#include "walspeed/replay/stats.h"
#include "walspeed/seams.h"

/* In shared memory: the checkpoint from which the analysis began, if it did. */
static XLogRecPtr *analysed_from;

/* The postmaster's, inherited by the next startup process: that, before the crash. */
static XLogRecPtr last_analysed_from;

static void
remember_analysis(int code, Datum arg)
{
	if (*analysed_from != InvalidXLogRecPtr)
		last_analysed_from = *analysed_from;
}

static void
init_shmem(void *memory)
{
	analysed_from = memory;
	on_shmem_exit(remember_analysis, 0);
}

const WalspeedShmem walspeed_restart_mode_shmem = {
	.name = "walspeed restart mode",
	.size = sizeof(XLogRecPtr),
	.init = init_shmem,
};

static void
set_mode(WalspeedRestart mode, const char *reason)
{
	/* It points to a constant, which every process has at the same address. */
	walspeed_replay_stats->restart_reason = reason;
	walspeed_replay_stats->restart = mode;
}

/* Lowers the mode, unless it is that low already. The reason must be a constant. */
void
walspeed_restart_stay_closed(WalspeedRestart at_most, const char *reason)
{
	if (walspeed_replay_stats->restart <= at_most)
		return;
	set_mode(at_most, reason);
	ereport(LOG,
			errmsg("walspeed: restart %s: staying closed, because %s", walspeed_restart_name(at_most), reason),
			errhidecontext(true));
}

/* Returns why no record may be chained, or NULL. */
static const char *
bar_to_analysis(const ControlFileData *control)
{
	if (!walspeed_replay_enabled)
		return "walspeed.replay is off";
	if (!IsUnderPostmaster)
		return "the server is in single-user mode";

	/* These call for a state that is consistent at a given record. */
	if (InArchiveRecovery || control->backupStartPoint != InvalidXLogRecPtr)
		return "the data directory is a backup";
	if (control->minRecoveryPoint != InvalidXLogRecPtr)
		return "no checkpoint has completed since the server was a standby";

	/* If a rebuild caused the crash, it would do so again for ever. */
	if (control->checkPoint == last_analysed_from)
		return "no checkpoint has completed since the last crash";
	if (walspeed_helper_caused_restart(WALSPEED_DECODER) || walspeed_helper_caused_restart(WALSPEED_CLEANER))
		return "a helper crashed";
	if (walspeed_chains_memory == NULL)
		return "there is no memory for the index of WAL";
	return NULL;
}

/* Returns why the settings rule out opening without a checkpoint, or NULL. */
static const char *
bar_in_settings(const ControlFileData *control)
{
	/*
	 * Redo of a drop frees the file's number at once. If a table that skips
	 * WAL took it, a second recovery would drop that table for good.
	 */
	if (wal_level == WAL_LEVEL_MINIMAL)
		return "wal_level is minimal";
	if (control->wal_level == WAL_LEVEL_MINIMAL || control->checkPointCopy.wal_level == WAL_LEVEL_MINIMAL)
		return "wal_level was minimal";
	if (control->checkPointCopy.fullPageWrites != fullPageWrites)
		return "full_page_writes has changed";

	/* A page that is damaged on disk would be found only after new commits. */
	if (!fullPageWrites && !walspeed_restart_is_set())
		return "full_page_writes is off";

	/* A second recovery would apply the new values to the old WAL. */
	if (control->wal_level != wal_level || control->wal_log_hints != wal_log_hints ||
		control->MaxConnections != MaxConnections || control->max_worker_processes != max_worker_processes ||
		control->max_wal_senders != max_wal_senders || control->max_prepared_xacts != max_prepared_xacts ||
		control->max_locks_per_xact != max_locks_per_xact || control->track_commit_timestamp != track_commit_timestamp)
		return "a setting that pg_control records has changed";
	return NULL;
}

/* Before the first record. "state_found" is what pg_control said before this start. */
void
walspeed_restart_choose(const ControlFileData *control, DBState state_found)
{
	const char *reason;

	/*
	 * Neither is a restart after a crash, so there is nothing to explain in
	 * the log.
	 */
	if (walspeed_restart_setting == WALSPEED_RESTART_SERIAL || ArchiveRecoveryRequested)
	{
		set_mode(WALSPEED_RESTART_SERIAL,
				 ArchiveRecoveryRequested ? "there is a signal file" : "walspeed.restart says so");
		return;
	}

	set_mode(walspeed_restart_setting, walspeed_restart_is_set() ? "walspeed.restart says so" : "that is the default");
	reason = bar_to_analysis(control);
	if (reason == NULL && walspeed_restart_setting == WALSPEED_RESTART_INSTANT)
		reason = state_found != DB_IN_PRODUCTION ? "the server was starting or stopping when it crashed" :
			bar_in_settings(control);
	if (reason != NULL)
		walspeed_restart_stay_closed(WALSPEED_RESTART_SERIAL, reason);
	else
		*analysed_from = control->checkPoint;
}

/*
 * After the last record. Until the next checkpoint, pg_wal keeps the WAL that
 * was replayed beside the new. If a full disk caused the crash, only that
 * checkpoint can end it.
 */
void
walspeed_restart_confirm(const ControlFileData *control, uint64 wal_bytes)
{
	const char *reason = bar_in_settings(control);
	struct statvfs space;
	uint64		room = statvfs(XLOGDIR, &space) == 0 ? (uint64) space.f_bavail * space.f_frsize : 0;

	if (reason == NULL && room < wal_bytes + 2 * (uint64) wal_segment_size)
		reason = "pg_wal lacks room for as much WAL again";
	if (reason != NULL)
		walspeed_restart_stay_closed(WALSPEED_RESTART_PARALLEL, reason);

	if (walspeed_replay_stats->restart != WALSPEED_RESTART_INSTANT || room >= (uint64) max_wal_size_mb * 1024 * 1024)
		return;
	walspeed_catch_up_hurry();

	/*
	 * That checkpoint also waits for this, which can be long however little
	 * was replayed.
	 */
	if (!WALSPEED_FAULT(NO_SYNC_FOR_ROOM))
		walspeed_data_sync_finish();
}
