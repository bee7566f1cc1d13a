/*-------------------------------------------------------------------------
 *
 * segment_file.c
 *	  Plain reads and writes of segment files during startup.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "common/file_utils.h"
#include "storage/fd.h"
#include "walspeed/commit/stale/segment_file.h"

pg_noreturn static void
fail(const WalspeedSegmentFile *file, const char *action)
{
	bool		full = errno == ENOSPC || errno == EDQUOT;

	ereport(FATAL,
			errcode_for_file_access(),
			errmsg("could not %s file \"%s\": %m", action, file->path),
			errdetail("Records past the end of WAL must be found, saved and erased before the server starts. Nothing is erased until all are saved."),
			full ?
			errhint("Free some space, then start the server again.") :
			errhint("Commits may lie behind a bad block. Copy the data directory and check the storage before starting the server again."));
}

bool
walspeed_segment_file_open(WalspeedSegmentFile *file, const char *directory,
						   TimeLineID tli, XLogRecPtr position, int flags)
{
	char		name[MAXFNAMELEN];

	XLogFileName(name, tli, position / wal_segment_size, wal_segment_size);
	snprintf(file->path, sizeof(file->path), "%s/%s", directory, name);
	file->written = false;
	file->fd = OpenTransientFile(file->path, flags);
	if (file->fd < 0 && (errno != ENOENT || (flags & O_CREAT)))
		fail(file, "open");
	return file->fd >= 0;
}

void
walspeed_segment_file_read(WalspeedSegmentFile *file, char *dst, XLogRecPtr position, Size size)
{
	off_t		offset = XLogSegmentOffset(position, wal_segment_size);
	Size		done = 0;

	while (done < size)
	{
		ssize_t		count = pg_pread(file->fd, dst + done, size - done, offset + done);

		if (count == 0)
			break;
		if (count > 0)
			done += count;
		else if (errno != EINTR)
			fail(file, psprintf("read offset %lld of", (long long) (offset + done)));
	}
	memset(dst + done, 0, size - done);
}

void
walspeed_segment_file_write(WalspeedSegmentFile *file, const char *src, XLogRecPtr position, Size size)
{
	struct iovec iov = {unconstify(char *, src), size};

	if (pg_pwritev_with_retry(file->fd, &iov, 1, XLogSegmentOffset(position, wal_segment_size)) < 0)
		fail(file, "write");
	file->written = true;
}

void
walspeed_segment_file_close(WalspeedSegmentFile *file, bool flush)
{
	if (flush && file->written && pg_fsync(file->fd) != 0)
		fail(file, "fsync");
	if (CloseTransientFile(file->fd) != 0)
		fail(file, "close");
}
