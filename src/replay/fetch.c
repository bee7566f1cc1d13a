/*-------------------------------------------------------------------------
 *
 * fetch.c
 *	  Restores WAL segments from the archive before recovery asks for them.
 *
 * This file decides what to fetch; fetch_job.c runs restore_command, and
 * fetch_check.c examines what it delivers. Three rules keep a guess from
 * changing the outcome of recovery:
 *
 * 1. A fetch can only ever stand in for a successful call, and only for a file
 *	  of exactly the name that PostgreSQL asks for. After anything else PostgreSQL
 *	  makes its own call, and judges it. So nothing here knows about timelines.
 * 2. A file is used only if it is a whole segment, which no later call could
 *	  improve on.
 * 3. PostgreSQL's own call runs alone. A command that fails beside a copy of
 *	  itself would otherwise look like the end of the archive.
 *
 * All of this runs in the startup process, and no failure is an error.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogrecovery.h"
#include "storage/ipc.h"
#include "utils/memutils.h"
#include "walspeed/core/settings.h"
#include "walspeed/os/clock.h"
#include "walspeed/replay/fetch.h"
#include "walspeed/replay/fetch_job.h"
#include "walspeed/replay/stats.h"
#include "walspeed/seams.h"

/* The least time for which recovery waits for a fetch. */
#define MIN_PATIENCE_NS (5 * NS_PER_S)

typedef struct FetchState
{
	/* Jobs for consecutive segments, starting with "expected". */
	WalspeedFetchJob jobs[WALSPEED_MAX_RESTORE_AHEAD];
	int			count;
	char	   *command;		/* the restore_command that they run */

	/* What follows the file just restored; empty after a miss. */
	char		expected[MAXFNAMELEN];

	/*
	 * The most jobs that the run of successes so far has earned. It takes two
	 * to earn any, so a standby that has caught up makes no extra calls.
	 */
	int			earned;

	int64		own_call_start_ns;	/* 0 if a job stood in for the latest call */
	int64		own_call_ns;	/* how long the last successful one took */
	const char *failure;		/* why the job for the latest call did not */
} FetchState;

static FetchState fetch;

static void
discard_jobs(void)
{
	/* Told first, so that they all wind up at once. */
	for (int i = 0; i < fetch.count; i++)
		walspeed_fetch_job_cancel(&fetch.jobs[i]);
	while (fetch.count > 0)
		walspeed_fetch_job_release(&fetch.jobs[--fetch.count]);
	fetch.earned = 0;
}

static void
discard_at_exit(int code, Datum arg)
{
	discard_jobs();
}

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
	/*
	 * The jobs may share the archive's bandwidth. Beyond that, this one may
	 * be hanging only because it asked too early.
	 */
	int64		patience_ns = MIN_PATIENCE_NS + 2 * fetch.count * fetch.own_call_ns;
	const char *failure = walspeed_fetch_job_deliver(&fetch.jobs[0], path, patience_ns);

	if (failure == NULL)
	{
		walspeed_fetch_job_release(&fetch.jobs[0]);
		memmove(&fetch.jobs[0], &fetch.jobs[1], --fetch.count * sizeof(WalspeedFetchJob));
	}
	return failure;
}

/*
 * PostgreSQL is about to run restore_command for that file. Returns true if it
 * need not, because the file is now at "path".
 */
bool
walspeed_fetch_take(const char *name, const char *path)
{
	bool		as_expected = strcmp(name, fetch.expected) == 0;

	fetch.expected[0] = '\0';
	fetch.failure = NULL;
	fetch.own_call_start_ns = 0;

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
		discard_jobs();
	}

	fetch.own_call_start_ns = walspeed_now_ns();
	return false;
}

static void
start_jobs(TimeLineID tli, XLogSegNo first, int wanted, const char *restart_name)
{
	if (fetch.command == NULL)
		before_shmem_exit(discard_at_exit, 0);
	else
		pfree(fetch.command);
	fetch.command = MemoryContextStrdup(TopMemoryContext, recoveryRestoreCommand);

	/*
	 * Their %r is the present one, which is never later than that of their
	 * turn.
	 */
	while (fetch.count < wanted &&
		   walspeed_fetch_job_start(&fetch.jobs[fetch.count], fetch.command,
									tli, first + fetch.count, restart_name))
		fetch.count++;
}

/* That file has been restored, by either means. "restart_name" was its %r. */
void
walspeed_fetch_restored(const char *name, const char *restart_name)
{
	TimeLineID	tli;
	XLogSegNo	segno;

	if (!walspeed_redoing || walspeed_restore_ahead == 0 || !IsXLogFileName(name))
		return;

	if (fetch.own_call_start_ns != 0)
		fetch.own_call_ns = walspeed_now_ns() - fetch.own_call_start_ns;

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
	if (fetch.earned > 0)
		start_jobs(tli, segno + 1, Min(fetch.earned, walspeed_restore_ahead), restart_name);
	fetch.earned = Min(Max(2 * fetch.earned, 2), WALSPEED_MAX_RESTORE_AHEAD);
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
