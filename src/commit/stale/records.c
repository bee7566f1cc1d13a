/*-------------------------------------------------------------------------
 *
 * records.c
 *	  Reads records straight from pg_wal, outside recovery.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "access/xlog_internal.h"
#include "walspeed/commit/stale/records.h"

static void
close_file(WalspeedRecords *records)
{
	if (records->file.fd >= 0)
		close(records->file.fd);
	records->file.fd = -1;
}

static int
read_page(XLogReaderState *reader, XLogRecPtr address, int wanted, XLogRecPtr record, char *dst)
{
	WalspeedRecords *records = reader->private_data;
	XLogSegNo	segno = address / records->wal.segment_size;

	if (segno != records->segno)
		close_file(records);
	records->segno = segno;
	if (records->timeline_of_segment)
		records->wal.tli = records->timeline_of_segment(segno, records->wal.segment_size);
	if ((records->file.fd >= 0 || walspeed_segment_file_open(&records->file, XLOGDIR, &records->wal, address, O_RDONLY)) &&
		walspeed_segment_file_read(&records->file, dst, address, XLOG_BLCKSZ))
		return XLOG_BLCKSZ;

	if (errno != ENOENT)
	{
		records->failed_page = address;
		records->failed_errno = errno;
	}
	return -1;
}

void
walspeed_records_open(WalspeedRecords *records, const WalspeedWalEnd *wal)
{
	*records = (WalspeedRecords)
	{
		.wal = *wal,.file.fd = -1
	};
	records->reader = XLogReaderAllocate(wal->segment_size, NULL, XL_ROUTINE(.page_read = read_page), records);
	records->reader->system_identifier = wal->system_identifier;
}

void
walspeed_records_close(WalspeedRecords *records)
{
	close_file(records);
	XLogReaderFree(records->reader);
}

void
walspeed_records_follow(WalspeedRecords *records, XLogRecPtr from, XLogRecPtr upto, WalspeedWalEnd *found)
{
	XLogReaderState *reader = records->reader;
	char	   *message;

	found->last_record = InvalidXLogRecPtr;
	found->end = found->next_record = from;
	XLogBeginRead(reader, from);
	while (found->end <= upto)
	{
		/*
		 * Like recovery, refuse a page of a timeline that is not in the
		 * history.
		 */
		if (XLogReadRecord(reader, &message) == NULL || reader->latestPageTLI > records->wal.tli)
		{
			found->end = Max(found->end, reader->missingContrecPtr);
			break;
		}
		found->last_record = reader->ReadRecPtr;
		found->end = found->next_record = reader->EndRecPtr;
	}
}
