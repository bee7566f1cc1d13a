/*-------------------------------------------------------------------------
 *
 * fetch_doubt.h
 *	  Repeats a call of restore_command that our fetches may have made fail.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_FETCH_DOUBT_H
#define WALSPEED_FETCH_DOUBT_H

#include "access/xlogdefs.h"

/* fetch.c calls these, in the startup process. The rest is in seams.h. */

/* That segment has been restored, and so becomes the witness. */
extern void walspeed_doubt_restored(const char *name);

/*
 * This must come before fetches start, so that a later start knows of them
 * even after a crash. Returns false, and logs why, if they may not start.
 */
extern bool walspeed_doubt_fetching(void);

/* Fetches were under way until now. */
extern void walspeed_doubt_fetched(void);

/* The fetch of that segment was killed in the middle of its call. */
extern void walspeed_doubt_cut_off(XLogSegNo segno);

/* PostgreSQL's own call begins. "likely_there" if a later segment has been fetched. */
extern void walspeed_doubt_calling(const char *name, bool likely_there);

/* When it began, or was last repeated. */
extern int64 walspeed_doubt_called_ns(void);

/*
 * Also for fetch_job.c. It sees a request that PostgreSQL has not yet acted
 * on.
 */
extern bool walspeed_promotion_is_wanted(void);

#endif							/* WALSPEED_FETCH_DOUBT_H */
