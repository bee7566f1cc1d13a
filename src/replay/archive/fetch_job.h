/*-------------------------------------------------------------------------
 *
 * fetch_job.h
 *	  One call of restore_command that runs beside the startup process.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_FETCH_JOB_H
#define WALSPEED_FETCH_JOB_H

#include "access/xlogdefs.h"

/*
 * Only fetch.c uses jobs, in the startup process. A job that has started must
 * be delivered successfully or canceled, and then released.
 */
typedef struct WalspeedFetchJob
{
	XLogSegNo	segno;
	pid_t		supervisor;		/* also the process group; 0 once reaped */
	struct FetchProgress *progress; /* shared with the supervisor */
	int64		canceled_ns;
	char		directory[96];	/* holds its file until that is delivered */
} WalspeedFetchJob;

/*
 * Starts to fetch that segment. "command" still has its placeholders, and
 * "restart_name" is for %r. On failure this logs why, and there is nothing to
 * release.
 */
extern bool walspeed_fetch_job_start(WalspeedFetchJob *job, const char *command,
									 TimeLineID tli, XLogSegNo segno, const char *restart_name);

/*
 * Waits for the job, and moves its file to "path". Returns NULL, or else a
 * constant that says why there is no file there. The job gets "expected_ns"
 * and some seconds more. A request to shut down is obeyed meanwhile, so this
 * may not return.
 */
extern const char *walspeed_fetch_job_deliver(WalspeedFetchJob *job, const char *path,
											  int64 expected_ns);

/* Has it fetched a whole segment? Does not wait. */
extern bool walspeed_fetch_job_succeeded(const WalspeedFetchJob *job);

/* Asks the job to end, without waiting. Returns whether its command was still running. */
extern bool walspeed_fetch_job_cancel(WalspeedFetchJob *job);

/*
 * Waits for a delivered or canceled job's processes to go, but for any that cannot
 * be ended, and removes its files.
 */
extern void walspeed_fetch_job_release(WalspeedFetchJob *job);

#endif							/* WALSPEED_FETCH_JOB_H */
