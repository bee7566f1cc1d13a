/*-------------------------------------------------------------------------
 *
 * records.h
 *	  Reads records straight from pg_wal, outside recovery.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RECORDS_H
#define WALSPEED_RECORDS_H

#include "access/xlogreader.h"
#include "walspeed/commit/stale/segment_file.h"

typedef struct WalspeedRecords
{
	XLogReaderState *reader;
	WalspeedWalEnd wal;			/* which files to read */

	/* The caller may set this, to read through a change of timeline. */
	TimeLineID	(*timeline_of_segment) (XLogSegNo segno, uint32 segment_size);

	WalspeedSegmentFile file;
	XLogSegNo	segno;			/* of that file, if it is open */
	XLogRecPtr	failed_page;	/* the last that could not be read, or zero */
	int			failed_errno;
} WalspeedRecords;

/* The struct must not move between these two. */
extern void walspeed_records_open(WalspeedRecords *records, const WalspeedWalEnd *wal);
extern void walspeed_records_close(WalspeedRecords *records);

/*
 * Reads from the record at "from" until one is invalid, or ends past "upto". Sets
 * the positions of "found" as recovery would; last_record is zero if not even the
 * first record is valid.
 */
extern void walspeed_records_follow(WalspeedRecords *records, XLogRecPtr from, XLogRecPtr upto,
									WalspeedWalEnd *found);

#endif							/* WALSPEED_RECORDS_H */
