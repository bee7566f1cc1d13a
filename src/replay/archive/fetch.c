/*-------------------------------------------------------------------------
 *
 * fetch.c
 *	  Restores WAL segments from the archive before recovery asks for them.
 *
 * Stock runs restore_command for one segment, replays it, and only then asks
 * for the next, so with a remote archive it mostly waits. Here the calls for
 * the next few segments run meanwhile. Each is a "fetch", as opposed to
 * PostgreSQL's "own call". docs/internals/replay.md has the design.
 *
 *	fetch.c			decides what to fetch, and hands the files over
 *	fetch_job.c		runs one fetch, in processes of its own
 *	fetch_check.c	tells whether a fetched file is a whole segment
 *	fetch_doubt.c	repeats an own call that fetches may have made fail
 *	fetch_mark.c	tells a later start of the fetches
 *	fetch_policy.c	the rules for how many fetches, and how long to wait
 *
 * Three rules keep a guess from changing the outcome of recovery:
 *
 *	1. A fetch can only ever stand in for a successful call, and only for a
 *	   file of exactly the name that PostgreSQL asks for. After anything else
 *	   PostgreSQL makes its own call, and judges it. So nothing here needs to
 *	   know which timeline comes next.
 *	2. A file is used only if it is a whole segment, which no later call could
 *	   improve on. Otherwise a segment that was still being archived would end
 *	   recovery early.
 *	3. PostgreSQL's own call runs alone. A command that fails beside a copy of
 *	   itself would otherwise look like the end of the archive.
 *
 * All of this runs in the startup process, which owns the state. No failure is
 * an error, since PostgreSQL can always make its own call.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <sys/statvfs.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogrecovery.h"
#include "storage/ipc.h"
#include "utils/memutils.h"
#include "walspeed/core/settings.h"
#include "walspeed/os/clock.h"
#include "walspeed/replay/archive/fetch.h"
#include "walspeed/replay/archive/fetch_doubt.h"
#include "walspeed/replay/archive/fetch_job.h"
#include "walspeed/replay/archive/fetch_policy.h"
#include "walspeed/replay/state.h"
#include "walspeed/replay/stats.h"
#include "walspeed/seams.h"

typedef struct FetchState
{
	/* Jobs for consecutive segments, starting with "expected". */
	WalspeedFetchJob jobs[WALSPEED_MAX_RESTORE_AHEAD];
	int			count;
	char	   *command;		/* the restore_command that they run */

	/* What follows the file just restored; empty after a miss. */
	char		expected[MAXFNAMELEN];

	WalspeedFetchDepth depth;

	bool		own_call;		/* no job stood in for the latest call */
	int64		own_call_ns;	/* how long the last successful one took */
	const char *failure;		/* why the job for the latest call did not */

	/* The last job that failed, and how many were under way. */
	char		failed_name[MAXFNAMELEN];
	int			failed_among;
	int			failed_calls;	/* of PostgreSQL's for that file, since */
} FetchState;

static FetchState fetch;

/*
 * Ends all fetches and removes their files. This may wait a few seconds for
 * their processes.
 */
static void
discard_jobs(void)
{
	walspeed_fetch_depth_restart(&fetch.depth);
	if (fetch.count == 0)
		return;

	/* Told first, so that they all wind up at once. */
	for (int i = 0; i < fetch.count; i++)
		if (walspeed_fetch_job_cancel(&fetch.jobs[i]))
			walspeed_doubt_cut_off(fetch.jobs[i].segno);
	while (fetch.count > 0)
		walspeed_fetch_job_release(&fetch.jobs[--fetch.count]);
	walspeed_doubt_fetched();
}

static void
discard_at_exit(int code, Datum arg)
{
	discard_jobs();
}

/*
 * Has a reload turned fetching off, or changed the command? The new one may
 * lead to another archive.
 */
static bool
jobs_are_obsolete(void)
{
	return fetch.count > 0 &&
		(walspeed_restore_ahead == 0 || strcmp(fetch.command, recoveryRestoreCommand) != 0);
}

/* Returns NULL if the first job's file is now at "path", or else why it is not. */
static const char *
take_first_job(const char *path)
{
	/* The jobs may share the archive's bandwidth. */
	const char *failure = walspeed_fetch_job_deliver(&fetch.jobs[0], path,
													 2 * fetch.count * fetch.own_call_ns);

	if (failure == NULL)
	{
		walspeed_fetch_job_release(&fetch.jobs[0]);
		memmove(&fetch.jobs[0], &fetch.jobs[1], --fetch.count * sizeof(WalspeedFetchJob));
		walspeed_doubt_fetched();
	}
	return failure;
}

static bool
later_job_succeeded(void)
{
	for (int i = 1; i < fetch.count; i++)
		if (walspeed_fetch_job_succeeded(&fetch.jobs[i]))
			return true;
	return false;
}

/*
 * RestoreArchivedFile() is about to run restore_command for that file, and
 * has removed anything at "path". Returns true if it need not, because the
 * file is now there. After false, every fetch has been ended, or given up if
 * it could not be.
 */
bool
walspeed_fetch_take(const char *name, const char *path)
{
	bool		as_expected = strcmp(name, fetch.expected) == 0;
	bool		likely_there = false;

	fetch.expected[0] = '\0';
	fetch.failure = NULL;
	fetch.own_call = false;

	if (!as_expected || jobs_are_obsolete())
		discard_jobs();
	else if (fetch.count > 0)
	{
		fetch.failure = take_first_job(path);
		if (fetch.failure == NULL)
		{
			walspeed_replay_count(WALSPEED_REPLAY_SEGMENTS_FETCHED_AHEAD, 1);
			return true;
		}
		strlcpy(fetch.failed_name, name, sizeof(fetch.failed_name));
		fetch.failed_among = fetch.count;
		fetch.failed_calls = 0;
		likely_there = later_job_succeeded();
		discard_jobs();
	}

	if (strcmp(name, fetch.failed_name) == 0)
		fetch.failed_calls++;
	Assert(fetch.count == 0);
	walspeed_doubt_calling(name, likely_there);
	fetch.own_call = true;
	return false;
}

/* Redo must not run out of space for the sake of files that can wait. */
static int
room_for_jobs(void)
{
	struct statvfs volume;

	if (statvfs("base", &volume) != 0)
		return 0;
	return walspeed_fetch_room((uint64) volume.f_bavail * volume.f_frsize, wal_segment_size);
}

/*
 * Tops the jobs up to "wanted". "first" is the segment that recovery will ask
 * for next.
 */
static void
start_jobs(TimeLineID tli, XLogSegNo first, int wanted, const char *restart_name)
{
	int			room = room_for_jobs();

	Assert(wanted <= lengthof(fetch.jobs));
	if (room == 0)
		discard_jobs();
	wanted = Min(wanted, room);
	if (fetch.count >= wanted || !walspeed_doubt_fetching())
		return;

	if (fetch.command == NULL)
		before_shmem_exit(discard_at_exit, 0);
	else
		pfree(fetch.command);
	fetch.command = MemoryContextStrdup(TopMemoryContext, recoveryRestoreCommand);

	/*
	 * Their %r is the present one, which is never later than that of their
	 * turn. So a command that cleans the archive removes nothing too early.
	 */
	while (fetch.count < wanted &&
		   walspeed_fetch_job_start(&fetch.jobs[fetch.count], fetch.command,
									tli, first + fetch.count, restart_name))
		fetch.count++;
}

/*
 * RestoreArchivedFile() calls this when that file has been restored, by
 * either means, and it starts the fetches of the next ones. "restart_name"
 * was the call's %r.
 */
void
walspeed_fetch_restored(const char *name, const char *restart_name)
{
	TimeLineID	tli;
	XLogSegNo	segno;
	int			wanted;

	if (!IsXLogFileName(name))
		return;
	walspeed_doubt_restored(name);
	if (!walspeed_running_window || walspeed_restore_ahead == 0)
		return;

	if (fetch.own_call)
		fetch.own_call_ns = walspeed_now_ns() - walspeed_doubt_called_ns();

	/*
	 * The archive had the file, so the fetch failed for being one of many. A
	 * standby that was refused gets the file only at its second call.
	 */
	if (strcmp(name, fetch.failed_name) == 0 && fetch.failed_calls <= 2)
		walspeed_fetch_depth_back_off(&fetch.depth, fetch.failed_among);
	fetch.failed_name[0] = '\0';

	/* Only now is it news: at the end of the archive, every job fails. */
	if (fetch.failure != NULL)
	{
		ereport(LOG,
				errmsg("walspeed: could not fetch \"%s\" ahead: %s", name, fetch.failure),
				errdetail("The file was restored when it was needed."));
		walspeed_report_error(&walspeed_replay_stats->report, "could not fetch \"%s\" ahead: %s",
							  name, fetch.failure);
	}

	XLogFromFileName(name, &tli, &segno, wal_segment_size);
	XLogFileName(fetch.expected, tli, segno + 1, wal_segment_size);
	wanted = walspeed_fetch_depth_next(&fetch.depth, walspeed_restore_ahead);
	if (wanted > 0)
		start_jobs(tli, segno + 1, wanted, restart_name);
}

void
walspeed_fetch_tick(void)
{
	TimestampTz received_at;
	bool		streaming;

	if (fetch.count == 0)
		return;
	GetXLogReceiptTime(&received_at, &streaming);
	if (streaming || jobs_are_obsolete())
		discard_jobs();
}

void
walspeed_fetch_end(void)
{
	discard_jobs();
}
