/*-------------------------------------------------------------------------
 *
 * stale_page.h
 *	  Recognizes WAL that lies past the place where recovery stopped.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_STALE_PAGE_H
#define WALSPEED_STALE_PAGE_H

#include "access/xlogdefs.h"

/* Where recovery stopped, and in which WAL. */
typedef struct WalspeedWalEnd
{
	uint64		system_identifier;
	uint32		segment_size;
	TimeLineID	tli;			/* of the segment files */
	XLogRecPtr	last_record;	/* the start of the last valid record */
	XLogRecPtr	next_record;	/* its end */

	/*
	 * Where new WAL will go. That is next_record, unless the record there
	 * failed on a later page: then it is the start of that page. Either way,
	 * in undamaged WAL nothing past this position was ever durable.
	 */
	XLogRecPtr	end;
} WalspeedWalEnd;

/*
 * Does the page have a header that was written for "address", on this timeline?
 * Leftovers in a recycled segment do not.
 */
extern bool walspeed_page_is_stamped(const char *page, XLogRecPtr address, const WalspeedWalEnd *wal);

/* Could the header of a record that came after the last valid one lie at "address"? */
extern bool walspeed_record_is_plausible(const char *header, XLogRecPtr address, const WalspeedWalEnd *wal);

/* Does the page hold, past the end of WAL, something that was written for that place? */
extern bool walspeed_page_is_stale(const char *page, XLogRecPtr address, const WalspeedWalEnd *wal);

/* How far WAL must have been durable for anyone to write the page at "address". */
extern XLogRecPtr walspeed_durable_before_page(XLogRecPtr address, uint32 segment_size);

#endif							/* WALSPEED_STALE_PAGE_H */
