/*-------------------------------------------------------------------------
 *
 * padding.c
 *	  No-op records that fill the rest of a device block.
 *
 * Two writes of one block must not be in flight together, so a batch that ends
 * within a block holds up the next. Padding moves its end to the boundary.
 * Each record is an XLOG_NOOP with zeros for main data, which stock reads and
 * skips.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlogrecord.h"
#include "catalog/pg_control.h"
#include "walspeed/commit/padding.h"
#include "walspeed/core/record_crc.h"

/* PostgreSQL writes no record without data, other than a segment switch. */
#define MIN_PADDING MAXALIGN(SizeOfXLogRecord + SizeOfXLogRecordDataHeaderShort + 1)

int
walspeed_padding_size(XLogRecPtr end, uint32 block_size)
{
	uint32		gap = -end % block_size;

	if (gap == 0 || gap >= MIN_PADDING)
		return gap;

	/*
	 * The gap is too small for a record, so fill the next block too, unless a
	 * page header is in the way.
	 */
	return (end + gap) % XLOG_BLCKSZ == 0 ? -1 : (int) (gap + block_size);
}

void
walspeed_padding_build(char *dst, uint32 size, XLogRecPtr prev)
{
	XLogRecord *record = (XLogRecord *) dst;
	uint8	   *body = (uint8 *) dst + SizeOfXLogRecord;
	uint32		body_size = size - SizeOfXLogRecord;

	Assert(size >= MIN_PADDING);
	memset(dst, 0, size);
	if (body_size - SizeOfXLogRecordDataHeaderShort <= PG_UINT8_MAX)
	{
		body[0] = XLR_BLOCK_ID_DATA_SHORT;
		body[1] = body_size - SizeOfXLogRecordDataHeaderShort;
	}
	else
	{
		uint32		length = body_size - SizeOfXLogRecordDataHeaderLong;

		body[0] = XLR_BLOCK_ID_DATA_LONG;
		memcpy(body + 1, &length, sizeof(length));
	}

	record->xl_tot_len = size;
	record->xl_prev = prev;
	record->xl_rmid = RM_XLOG_ID;
	record->xl_info = XLOG_NOOP;
	record->xl_crc = walspeed_record_crc(record);
}
