/*-------------------------------------------------------------------------
 *
 * salvage.c
 *	  Keeps a copy of stale records before they are erased.
 *
 * Usually they are the unacknowledged tail of a crash. But one bad sector also
 * ends recovery, and then they are real commits that an expert could salvage.
 *
 * The copies have the names, size and offsets of the segments, so that pg_waldump
 * reads them. They are sparse: only the first page of the first one, which
 * identifies the cluster, and the pages in question take space.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "storage/fd.h"
#include "utils/memutils.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/stale/salvage.h"
#include "walspeed/commit/stale/segment_file.h"
#include "walspeed/core/settings.h"

#define SALVAGE_DIR "walspeed_salvage"

/* Never reuses a directory: it may hold the only copy of an earlier crash's records. */
static char *
make_directory(const WalspeedWalEnd *wal)
{
	char	   *path = SALVAGE_DIR;

	if (MakePGDirectory(path) == 0 || errno == EEXIST)
	{
		int			attempt = 0;

		do
		{
			path = psprintf(SALVAGE_DIR "/%08X_%08X%08X_%d",
							wal->tli, LSN_FORMAT_ARGS(wal->end), ++attempt);
			if (MakePGDirectory(path) == 0)
				return path;
		} while (errno == EEXIST);
	}
	ereport(FATAL,
			errcode_for_file_access(),
			errmsg("could not create directory \"%s\": %m", path),
			errdetail("Records past the end of WAL must be saved there before the server starts."),
			errhint("Free some space or correct the permissions, then start the server again."));
}

static void
copy_segment(const char *directory, TimeLineID tli, XLogRecPtr from, XLogRecPtr upto)
{
	XLogRecPtr	first_page = walspeed_round_down(from, wal_segment_size);
	WalspeedSegmentFile source;
	WalspeedSegmentFile copy;
	PGAlignedXLogBlock page;

	if (!walspeed_segment_file_open(&source, XLOGDIR, tli, from, O_RDONLY))
		return;
	walspeed_segment_file_open(&copy, directory, tli, from, O_WRONLY | O_CREAT | O_EXCL);
	walspeed_segment_file_write(&copy, "", first_page + wal_segment_size - 1, 1);

	for (XLogRecPtr at = first_page; at < upto; at = Max(at + XLOG_BLCKSZ, from))
	{
		walspeed_segment_file_read(&source, page.data, at, XLOG_BLCKSZ);
		if (!pg_memory_is_all_zeros(page.data, XLOG_BLCKSZ))
			walspeed_segment_file_write(&copy, page.data, at, XLOG_BLCKSZ);
	}
	walspeed_segment_file_close(&copy, !WALSPEED_FAULT(NO_SALVAGE_FLUSH));
	walspeed_segment_file_close(&source, false);
}

char *
walspeed_salvage(const WalspeedWalEnd *wal, XLogRecPtr upto)
{
	char	   *directory = make_directory(wal);
	XLogRecPtr	from = walspeed_round_down(wal->last_record, XLOG_BLCKSZ);

	while (from < upto)
	{
		XLogRecPtr	to = Min(upto, walspeed_unit_end(from, wal_segment_size));

		copy_segment(directory, wal->tli, from, to);
		from = to;
	}

	if (!WALSPEED_FAULT(NO_SALVAGE_FLUSH))
	{
		fsync_fname(directory, true);
		fsync_fname(SALVAGE_DIR, true);
		fsync_fname(".", true);
	}
	return directory;
}
