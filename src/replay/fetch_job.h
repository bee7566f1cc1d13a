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

typedef struct WalspeedFetchJob
{
	pid_t		supervisor;		/* also the process group; 0 once reaped */
	char		directory[80];
} WalspeedFetchJob;

/* "command" has its placeholders. On failure this logs why, and holds nothing. */
extern bool walspeed_fetch_job_start(WalspeedFetchJob *job, const char *command,
									 TimeLineID tli, XLogSegNo segno, const char *restart_name);

/*
 * Waits for the job, and moves its file to "path". Returns NULL, or else why
 * there is no file there. A request to shut down is obeyed meanwhile.
 */
extern const char *walspeed_fetch_job_deliver(WalspeedFetchJob *job, const char *path,
											  int64 patience_ns);

/* Asks the job to end, without waiting. */
extern void walspeed_fetch_job_cancel(const WalspeedFetchJob *job);

/* Waits for a delivered or canceled job's processes to go, and removes its files. */
extern void walspeed_fetch_job_release(WalspeedFetchJob *job);

#endif							/* WALSPEED_FETCH_JOB_H */
