/*-------------------------------------------------------------------------
 *
 * segment_file.c
 *	  Plain reads and writes of segment files while no WAL is being written.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "access/xlog_internal.h"
#include "common/file_perm.h"
#include "walspeed/commit/stale/segment_file.h"
#include "walspeed/os/file.h"

char *
walspeed_segment_file_name(char *name, const WalspeedWalEnd *wal, XLogRecPtr position)
{
	XLogFileName(name, wal->tli, position / wal->segment_size, wal->segment_size);
	return name;
}

bool
walspeed_segment_file_open(WalspeedSegmentFile *file, const char *directory,
						   const WalspeedWalEnd *wal, XLogRecPtr position, int flags)
{
	char		name[MAXFNAMELEN];

	snprintf(file->path, sizeof(file->path), "%s/%s", directory, walspeed_segment_file_name(name, wal, position));
	file->size = wal->segment_size;
	file->fd = open(file->path, flags | O_CLOEXEC, pg_file_create_mode);
	return file->fd >= 0;
}

bool
walspeed_segment_file_read(const WalspeedSegmentFile *file, char *dst, XLogRecPtr position, Size size)
{
	memset(dst, 0, size);
	return walspeed_read_all(file->fd, dst, size, position % file->size) || errno == ENODATA;
}

bool
walspeed_segment_file_write(const WalspeedSegmentFile *file, const char *src, XLogRecPtr position, Size size)
{
	return walspeed_write_all(file->fd, src, size, position % file->size, false);
}

bool
walspeed_segment_file_page(const WalspeedWalEnd *wal, XLogRecPtr address, char *dst)
{
	WalspeedSegmentFile file;

	return walspeed_segment_file_open(&file, XLOGDIR, wal, address, O_RDONLY) &&
		walspeed_close_after(file.fd, walspeed_segment_file_read(&file, dst, address, XLOG_BLCKSZ));
}
