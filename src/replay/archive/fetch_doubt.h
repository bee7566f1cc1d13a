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

/* The rest is in seams.h. */

/* That segment has been restored. */
extern void walspeed_doubt_restored(const char *name);

/* Must come before fetches start. Returns false, and logs why, if they may not. */
extern bool walspeed_doubt_fetching(void);

/* Fetches were under way until now. */
extern void walspeed_doubt_fetched(void);

/* The fetch of that segment was killed in the middle of its call. */
extern void walspeed_doubt_cut_off(XLogSegNo segno);

/* PostgreSQL's own call begins. "likely_there" if a later segment has been fetched. */
extern void walspeed_doubt_calling(const char *name, bool likely_there);

/* When it began, or was last repeated. */
extern int64 walspeed_doubt_called_ns(void);

extern bool walspeed_promotion_is_wanted(void);

#endif							/* WALSPEED_FETCH_DOUBT_H */
