/*-------------------------------------------------------------------------
 *
 * recycle.c
 *	  Keeps the cost of a reflink from outliving a segment's WAL.
 *
 * On XFS, "cp" makes a reflink wherever it can, so an archive_command or a copy
 * of the data directory leaves segments that share their blocks. Writes to such
 * a file are as durable as any, but the first to each block must also commit the
 * file system's journal, and small direct writes cannot overlap. The latter
 * lasts after the copy has gone, through any number of recyclings.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "access/xlog.h"
#include "storage/fd.h"
#include "walspeed/commit/engine.h"
#include "walspeed/core/settings.h"
#include "walspeed/os/device.h"
#include "walspeed/seams.h"

/*
 * RemoveXlogFile() calls this before it recycles a segment, and removes the file
 * instead if we return false. A new segment costs less than unsharing an old
 * one, which would have to be read as well as written.
 */
bool
walspeed_segment_prepare_recycling(const char *path)
{
	int			fd;
	bool		quick;

	if (walspeed_engine == NULL)
		return true;

	/* PostgreSQL opens the file next, and reports what is wrong with it. */
	if ((fd = BasicOpenFile(path, O_RDWR | O_CLOEXEC)) < 0)
		return true;
	quick = walspeed_file_shed_reflinks(fd, wal_segment_size);
	close(fd);
	return quick || !walspeed_may_tune(WALSPEED_TUNE_WAL_RECYCLE);
}
