/*-------------------------------------------------------------------------
 *
 * fetch_doubt.c
 *	  Repeats a call of restore_command that our fetches may have made fail.
 *
 * PostgreSQL takes a failed call to mean that the archive has no such file, and
 * ends recovery or chooses a timeline on the strength of it. But an archive may
 * refuse a call because of those that came before, even once they have gone, and
 * no exit status says so. So after fetches, PostgreSQL hears of a failure only when
 * the archive has been seen to serve another file, the witness. fetch_policy.c has
 * the steps.
 *
 * All of this runs in the startup process.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogrecovery.h"
#include "common/archive.h"
#include "common/hashfn.h"
#include "postmaster/startup.h"
#include "storage/ipc.h"
#include "utils/wait_event.h"
#include "walspeed/core/settings.h"
#include "walspeed/os/clock.h"
#include "walspeed/replay/archive/fetch_doubt.h"
#include "walspeed/replay/archive/fetch_mark.h"
#include "walspeed/replay/archive/fetch_policy.h"
#include "walspeed/seams.h"

#define NAP_US 100000

/*
 * How much reason there is to doubt a failed call. A start begins at NONE, or
 * at INHERITED if it finds the mark. The end of any fetch leads to FULL, and
 * a failure that is believed leads to CLEARED. Nothing leads back to NONE.
 */
typedef enum DoubtLevel
{
	DOUBT_NONE,					/* there have been no fetches */
	DOUBT_INHERITED,			/* the fetches were an earlier start's */
	DOUBT_FULL,					/* this start has fetched */
	DOUBT_CLEARED,				/* the witness has been served since */
} DoubtLevel;

/* The startup process's. A "survivor" is a fetch that could not be ended. */
static struct
{
	bool		loaded;			/* the mark has been looked for */
	DoubtLevel	level;
	WalspeedWitness witness;
	bool		ever_refused;	/* the witness */

	int64		fetched_ns;		/* when the last fetch ended or was given up */
	int64		survivor_ns;	/* when one that was given up last ran */
	int64		promoting_ns;	/* when we first saw a request to promote */
	bool		was_standby;	/* StandbyMode is cleared before the last
								 * calls */
	XLogSegNo	first_cut_off;	/* the range of fetches killed in mid-call */
	XLogSegNo	last_cut_off;

	/* The present call. */
	int64		called_ns;
	int64		blocked_ns;		/* when a survivor last stood in its way */
	bool		told_of_survivor;
	bool		likely_there;
	WalspeedMiss miss;

	bool		passed_on;		/* a standby was told of a failure unchecked */
}			doubt;

/*
 * A witness counts only for the command that restored it, since another may
 * lead to another archive.
 */
static uint32
command_hash(void)
{
	return hash_bytes((const unsigned char *) recoveryRestoreCommand, strlen(recoveryRestoreCommand));
}

static XLogSegNo
segment_of(const char *name)
{
	TimeLineID	tli;
	XLogSegNo	segno;

	XLogFromFileName(name, &tli, &segno, wal_segment_size);
	return segno;
}

/*
 * After any other exit, recovery is not over, and the next start must know of
 * our fetches.
 */
static void
remove_mark_after_recovery(int code, Datum arg)
{
	if (code == 0 && doubt.level != DOUBT_NONE)
		walspeed_fetch_mark_remove();
}

/*
 * Which fetches the earlier start cut off is not known, so we assume all that
 * it could have had.
 */
static void
load_mark(void)
{
	int64		age_ns;

	doubt.loaded = true;
	before_shmem_exit(remove_mark_after_recovery, 0);
	if (!walspeed_fetch_mark_read(&doubt.witness, &age_ns))
		return;
	doubt.level = DOUBT_INHERITED;
	doubt.fetched_ns = doubt.survivor_ns = walspeed_now_ns() - age_ns;
	doubt.first_cut_off = segment_of(doubt.witness.name) + 1;
	doubt.last_cut_off = doubt.first_cut_off + WALSPEED_MAX_RESTORE_AHEAD;
}

void
walspeed_doubt_restored(const char *name)
{
	strlcpy(doubt.witness.name, name, sizeof(doubt.witness.name));
	doubt.witness.command_hash = command_hash();
	doubt.passed_on = false;
}

bool
walspeed_doubt_fetching(void)
{
	if (walspeed_fetch_mark_write(&doubt.witness))
		return true;
	ereport(LOG, errcode_for_file_access(), errmsg("walspeed: could not prepare to fetch WAL ahead: %m"));
	return false;
}

void
walspeed_doubt_fetched(void)
{
	doubt.level = DOUBT_FULL;
	doubt.fetched_ns = doubt.survivor_ns = walspeed_now_ns();
}

void
walspeed_doubt_cut_off(XLogSegNo segno)
{
	/* Those that recovery has passed no longer matter. */
	if (doubt.last_cut_off <= segment_of(doubt.witness.name))
		doubt.first_cut_off = doubt.last_cut_off = segno;
	doubt.first_cut_off = Min(doubt.first_cut_off, segno);
	doubt.last_cut_off = Max(doubt.last_cut_off, segno);
}

/*
 * A fetch that could not be ended may hold a lock on its file, or on a group of files,
 * while the witness is served. Not so one that recovery has passed: its group would
 * include the witness. We look before and after each call, as it may end in between.
 */
static void
look_for_survivors(const char *name)
{
	WalspeedSurvivor survivor;

	if (doubt.level == DOUBT_NONE || (survivor = walspeed_fetch_mark_survivor(name)) == WALSPEED_SURVIVOR_NONE)
		return;
	doubt.survivor_ns = walspeed_now_ns();
	if (survivor == WALSPEED_SURVIVOR_UNRELATED)
		return;
	doubt.blocked_ns = doubt.survivor_ns;
	doubt.miss.served = 0;

	/* Stock would still be in that very call, so our patience does not run. */
	if (survivor == WALSPEED_SURVIVOR_SAME && !walspeed_promotion_is_wanted())
		doubt.fetched_ns = doubt.survivor_ns;
}

void
walspeed_doubt_calling(const char *name, bool likely_there)
{
	if (!doubt.loaded)
		load_mark();
	doubt.called_ns = walspeed_now_ns();
	doubt.likely_there = likely_there;
	doubt.miss = (WalspeedMiss)
	{
		0
	};
	doubt.was_standby |= StandbyMode;
	doubt.blocked_ns = 0;
	doubt.told_of_survivor = false;
	look_for_survivors(name);
}

int64
walspeed_doubt_called_ns(void)
{
	return doubt.called_ns;
}

bool
walspeed_promotion_is_wanted(void)
{
	return IsPromoteSignaled() || PromoteIsTriggered();
}

/* Will PostgreSQL ask again after a failure, instead of ending recovery? */
static bool
is_polling(void)
{
	return StandbyMode && !walspeed_promotion_is_wanted();
}

/* A pipeline that was refused may exit with 0, and leave no file or a short one. */
static bool
delivered(const char *name, const char *path, int status)
{
	struct stat file;

	return status == 0 && stat(path, &file) == 0 &&
		(IsXLogFileName(name) ? file.st_size >= wal_segment_size : file.st_size > 0);
}

/*
 * Will a standby just ask again later? Not after a status that is FATAL, and not for
 * a new timeline's file, in whose place it would take an old timeline's.
 */
static bool
miss_is_harmless(const char *name, int status)
{
	return is_polling() && !doubt.likely_there && !wait_result_is_any_signal(status, true) &&
		IsXLogFileName(name) && strncmp(name, doubt.witness.name, 8) <= 0;
}

/* How much longer the wait for the archive may last. */
static int64
patience_ns(void)
{
	WalspeedWaiter waiter = WALSPEED_WAITER_OTHER;

	if (walspeed_promotion_is_wanted())
	{
		waiter = WALSPEED_WAITER_PROMOTING;
		if (doubt.promoting_ns == 0)
			doubt.promoting_ns = walspeed_now_ns();
	}
	else if (StandbyMode)
		waiter = WALSPEED_WAITER_POLLING;
	else if (doubt.level == DOUBT_FULL && !doubt.was_standby)
		waiter = WALSPEED_WAITER_RESTORE;
	return walspeed_miss_patience_ns(waiter, doubt.called_ns - doubt.fetched_ns,
									 doubt.called_ns - doubt.survivor_ns, doubt.called_ns - doubt.promoting_ns);
}

/* The archive is free to drop what lies before %r, as archive_cleanup_command does. */
static bool
has_witness(void)
{
	XLogRecPtr	restart;
	TimeLineID	tli;

	GetOldestRestartPoint(&restart, &tli);
	return doubt.witness.command_hash == command_hash() &&
		segment_of(doubt.witness.name) >= restart / wal_segment_size;
}

/*
 * Once the witness has been served, that call is all that the archive can hold
 * against us. It matters to a strict archive, and to the choice of a new timeline.
 */
static bool
is_cleared(const char *name)
{
	return doubt.level == DOUBT_CLEARED && walspeed_miss_unsettled_ns(&doubt.miss) == 0 &&
		(is_polling() || (IsXLogFileName(name) && !doubt.ever_refused));
}

/*
 * Runs restore_command for the witness, and counts the answer. The file goes
 * to PostgreSQL's own path, since the command may fail with any other, and is
 * removed again.
 */
static void
ask_witness(const char *name, const char *path)
{
	char		keep_all[MAXFNAMELEN];
	char	   *command;
	int			status;

	XLogFileName(keep_all, 0, 0, wal_segment_size);
	command = BuildRestoreCommand(recoveryRestoreCommand, path, doubt.witness.name, keep_all);
	fflush(NULL);
	pgstat_report_wait_start(WAIT_EVENT_RESTORE_COMMAND);
	PreRestoreCommand();
	status = system(command);
	PostRestoreCommand();
	pgstat_report_wait_end();
	pfree(command);

	/* system() has ignored the postmaster's SIGQUIT on our behalf. */
	if (wait_result_is_signal(status, SIGQUIT))
		ereport(FATAL,
				errmsg("could not restore file \"%s\" from archive: %s",
					   doubt.witness.name, wait_result_to_str(status)));

	if (delivered(doubt.witness.name, path, status))
		doubt.miss.served++;
	else
	{
		doubt.miss.served = 0;
		doubt.ever_refused = true;
		if (doubt.miss.refused++ == 0)
			ereport(LOG,
					errmsg("walspeed: waiting for the archive, which may be refusing \"%s\" because of fetches ahead", name),
					errdetail("It also fails to restore \"%s\", which it had before.", doubt.witness.name),
					errhint("Recovery goes on when the archive does. To end recovery here instead, promote the server."));
	}
	unlink(path);
}

/* A request to promote ends the pause, since it changes how long we may wait. */
static void
pause_for(int64 pause_ns)
{
	int64		until_ns = walspeed_now_ns() + pause_ns;
	bool		promoting = walspeed_promotion_is_wanted();

	for (;;)
	{
		int64		left_ns;

		ProcessStartupProcInterrupts();
		left_ns = until_ns - walspeed_now_ns();
		if (left_ns <= 0 || promoting != walspeed_promotion_is_wanted())
			return;
		pgstat_report_wait_start(WAIT_EVENT_RECOVERY_RETRIEVE_RETRY_INTERVAL);
		pg_usleep(Min(left_ns / NS_PER_US + 1, NAP_US));
		pgstat_report_wait_end();
	}
}

/*
 * RestoreArchivedFile() calls this when its own call for that file has ended
 * with that status. Returns true if the call must be made again; there is
 * then nothing at "path". This may pause first, and may exit on a request to
 * shut down.
 */
bool
walspeed_fetch_retry(const char *name, const char *path, int status)
{
	WalspeedMiss *miss = &doubt.miss;
	WalspeedMissStep step;
	int64		pause_ns;

	if (doubt.level == DOUBT_NONE || delivered(name, path, status) || wait_result_is_signal(status, SIGQUIT))
		return false;

	look_for_survivors(name);
	miss->quiet_ns = Max(doubt.called_ns - Max(doubt.fetched_ns, doubt.blocked_ns), 0);
	miss->has_witness = has_witness();
	miss->cut_off = IsXLogFileName(name) &&
		segment_of(name) >= doubt.first_cut_off && segment_of(name) <= doubt.last_cut_off;

	/* PostgreSQL asks for the first timeline's history, which never exists. */
	if (is_cleared(name) || strcmp(name, "00000001.history") == 0)
		return false;
	if (miss_is_harmless(name, status) || patience_ns() <= 0)
	{
		if (miss->retries > 0 && !is_polling())
			ereport(LOG, errmsg("walspeed: giving up the wait for \"%s\", and taking it to be missing from the archive", name));
		doubt.passed_on |= is_polling();
		return false;
	}
	if (doubt.blocked_ns != 0 && !doubt.told_of_survivor)
	{
		doubt.told_of_survivor = true;
		ereport(LOG,
				errmsg("walspeed: waiting for a fetch ahead that could not be ended, and may be why \"%s\" is refused", name),
				errhint("Recovery goes on when that restore_command exits. If it hangs, end it."));
	}

	step = walspeed_miss_step(miss);
	if (step == WALSPEED_MISS_BELIEVE)
	{
		doubt.level = DOUBT_CLEARED;
		return false;
	}

	unlink(path);
	if (step == WALSPEED_MISS_ASK_WITNESS)
		ask_witness(name, path);
	pause_ns = walspeed_miss_pause_ns(miss);
	miss->retries++;
	pause_for(Min(pause_ns, patience_ns()));
	doubt.called_ns = walspeed_now_ns();
	look_for_survivors(name);
	return true;
}

/*
 * WaitForWALToBecomeAvailable() calls this when a standby has found no more
 * WAL, and has been told to promote. Returns true, once, if it must first ask
 * the archive again. We passed its last failure on unchecked, expecting it to
 * poll, so it could otherwise promote short of the end of the archive.
 */
bool
walspeed_fetch_must_ask_again(void)
{
	bool		passed_on = doubt.passed_on;

	doubt.passed_on = false;
	return passed_on;
}
