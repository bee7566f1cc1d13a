/*-------------------------------------------------------------------------
 *
 * survey.h
 *	  Finds out what lies past the end of WAL.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_SURVEY_H
#define WALSPEED_SURVEY_H

#include "walspeed/commit/stale/stale_page.h"

/* Each position ends the last page of its kind, and is zero if there is none. */
typedef struct WalspeedSurvey
{
	WalspeedWalEnd wal;
	XLogRecPtr	stale_upto;		/* pages with stale records */
	XLogRecPtr	stamped_upto;	/* those of them that have their header */
	XLogRecPtr	dirty_upto;		/* pages that do not read as zeros */
	XLogRecPtr	unreadable_upto;	/* pages that do not read at all */
	XLogRecPtr	limit;			/* all pages up to here were read */
} WalspeedSurvey;

/* Only reads. With "far", which costs some hundred reads, it looks past a long hole. */
extern WalspeedSurvey walspeed_survey(const WalspeedWalEnd *wal, bool far);


#endif							/* WALSPEED_SURVEY_H */
