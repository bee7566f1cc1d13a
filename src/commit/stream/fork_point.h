/*-------------------------------------------------------------------------
 *
 * fork_point.h
 *	  The no-op record that begins each frame of early WAL.
 *
 * A standby that is promoted with unconfirmed WAL must make that WAL the new
 * timeline's, and may not move it. But PostgreSQL changes timeline only at a
 * record that says so. A "fork point" keeps room for one: it is an XLOG_NOOP
 * that can hold an end-of-recovery record, of a length that no other no-op has.
 * It never crosses a page.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_FORK_POINT_H
#define WALSPEED_FORK_POINT_H

#include "access/xlog_internal.h"
#include "access/xlogrecord.h"
#include "catalog/pg_control.h"

#define WALSPEED_FORK_POINT_DATA (SizeOfXLogRecord + SizeOfXLogRecordDataHeaderShort)

/*
 * It must be longer than the record that ends an ordinary promotion. That may
 * come to lie just where the old timeline has a fork point. A follower that had
 * replayed the one could go on after the other, and miss the change of timeline.
 */
#define WALSPEED_FORK_POINT_LENGTH (WALSPEED_FORK_POINT_DATA + sizeof(xl_end_of_recovery) + MAXIMUM_ALIGNOF)

StaticAssertDecl(WALSPEED_FORK_POINT_LENGTH % MAXIMUM_ALIGNOF != 0, "padding could pass for a fork point");

static inline bool
walspeed_is_xlog_record(const XLogRecord *record, uint8 kind)
{
	return record->xl_rmid == RM_XLOG_ID && (record->xl_info & ~XLR_INFO_MASK) == kind;
}

/*
 * May one begin there? A flush position that passes this test is the end of a
 * record, since any other is at the start of a page.
 */
static inline bool
walspeed_fork_point_fits(XLogRecPtr at)
{
	return at % XLOG_BLCKSZ > SizeOfXLogLongPHD && at % XLOG_BLCKSZ + WALSPEED_FORK_POINT_LENGTH <= XLOG_BLCKSZ;
}

/* Does this WAL begin with one? It lies at "at", which ends a record or a page. */
static inline bool
walspeed_is_fork_point(XLogRecPtr at, const char *wal, Size size)
{
	XLogRecord	record;

	if (!walspeed_fork_point_fits(at) || size < WALSPEED_FORK_POINT_LENGTH)
		return false;
	memcpy(&record, wal, sizeof(record));
	return record.xl_tot_len == WALSPEED_FORK_POINT_LENGTH && walspeed_is_xlog_record(&record, XLOG_NOOP);
}

#endif							/* WALSPEED_FORK_POINT_H */
