/*-------------------------------------------------------------------------
 *
 * stale_page.h
 *	  Recognizes records that lie past the end of WAL.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_STALE_PAGE_H
#define WALSPEED_STALE_PAGE_H

#include "access/xlogdefs.h"

/* Where recovery stopped. */
typedef struct WalspeedWalEnd
{
	TimeLineID	tli;
	XLogRecPtr	last_record;	/* the start of the last valid record */
	XLogRecPtr	end;			/* where new WAL will go */
} WalspeedWalEnd;

/*
 * Does the page at "address" hold, past the end of WAL, something that was
 * written for that place? Leftovers in a recycled segment do not count.
 */
extern bool walspeed_page_is_stale(const char *page, XLogRecPtr address, const WalspeedWalEnd *wal);

#endif							/* WALSPEED_STALE_PAGE_H */
