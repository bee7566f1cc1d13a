/*-------------------------------------------------------------------------
 *
 * fetch_check.c
 *	  Whether a file holds a finished WAL segment.
 *
 * The size does not tell: pg_receivewal's partial file, and a copy into a
 * preallocated one, have their full size from the start. Fetched too early,
 * such a file would end recovery, although it is complete by the time that
 * PostgreSQL would have asked for it.
 *
 * A segment is whole if valid records lead to its end, or to a switch. A record
 * that goes on in the next segment cannot be checksummed here. For that one, the
 * page headers must be valid, and the file's last bytes must have been written.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogreader.h"
#include "utils/memutils.h"
#include "walspeed/os/file.h"
#include "walspeed/replay/archive/fetch_check.h"

/* Less than any copy writes at once, and more zeros than WAL often has in a row. */
#define TAIL_BYTES 128

typedef struct CheckedFile
{
	int			fd;
	XLogRecPtr	start;
	XLogRecPtr	end;
	bool		overrun;		/* the reader got as far as the next segment */
} CheckedFile;

static int
read_page(XLogReaderState *reader, XLogRecPtr page, int needed, XLogRecPtr record, char *dst)
{
	CheckedFile *file = reader->private_data;

	file->overrun = page >= file->end;
	if (file->overrun || !walspeed_read_all(file->fd, dst, XLOG_BLCKSZ, page - file->start))
		return -1;
	return XLOG_BLCKSZ;
}

static bool
tail_is_written(int fd)
{
	char		tail[TAIL_BYTES];

	return walspeed_read_all(fd, tail, sizeof(tail), wal_segment_size - sizeof(tail)) &&
		!pg_memory_is_all_zeros(tail, sizeof(tail));
}

bool
walspeed_segment_is_whole(int fd, XLogSegNo segno, uint64 system_identifier)
{
	CheckedFile file = {.fd = fd};
	XLogReaderState *reader;
	char	   *problem;
	bool		whole = false;

	XLogSegNoOffsetToRecPtr(segno, 0, wal_segment_size, file.start);
	file.end = file.start + wal_segment_size;
	reader = XLogReaderAllocate(wal_segment_size, NULL, XL_ROUTINE(.page_read = read_page), &file);
	if (reader == NULL)
		return false;
	reader->system_identifier = system_identifier;

	/* A switch record counts as reaching to the end. */
	if (XLogFindNextRecord(reader, file.start) != InvalidXLogRecPtr)
		while (!whole && XLogReadRecord(reader, &problem) != NULL)
			whole = reader->EndRecPtr == file.end;

	XLogReaderFree(reader);
	return whole || (file.overrun && tail_is_written(fd));
}
