/*-------------------------------------------------------------------------
 *
 * written_pages.h
 *	  Looks for a data page that is ahead of the end of WAL.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_WRITTEN_PAGES_H
#define WALSPEED_WRITTEN_PAGES_H

#include "common/relpath.h"
#include "storage/block.h"
#include "walspeed/commit/stale/survey.h"

typedef struct WalspeedWrittenPage
{
	RelPathStr	relation;
	BlockNumber block;
	XLogRecPtr	lsn;
} WalspeedWrittenPage;

/* Returns false if it found none. That does not prove that there is none. */
extern bool walspeed_find_written_page(const WalspeedSurvey *survey, WalspeedWrittenPage *page);

#endif							/* WALSPEED_WRITTEN_PAGES_H */
