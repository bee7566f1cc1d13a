/*-------------------------------------------------------------------------
 *
 * erase.c
 *	  Erases what lies past the end of WAL.
 *
 * Recovery stops at the first hole, and leaves later records on disk. Nothing in
 * a record tells which run of the server wrote it. If new WAL came to end just
 * where one of them starts, the next recovery would replay it, and a transaction
 * that was rolled back would return.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "access/xlog_internal.h"
#include "utils/memutils.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/stale/erase.h"
#include "walspeed/commit/stale/segment_file.h"
#include "walspeed/core/faults.h"
#include "walspeed/os/file.h"

/*
 * Pages that are zero already are left alone: in a sparse file, writing them
 * would need space. A page that cannot be read is written, which mends it.
 */
static bool
erase_pages(const WalspeedSegmentFile *file, XLogRecPtr from, XLogRecPtr upto, uint64 *erased)
{
	PGAlignedXLogBlock page;
	XLogLongPageHeader header = (XLogLongPageHeader) page.data;

	for (XLogRecPtr at = from; at < upto; at = walspeed_unit_end(at, XLOG_BLCKSZ))
	{
		Size		size = walspeed_unit_end(at, XLOG_BLCKSZ) - at;
		bool		readable = walspeed_segment_file_read(file, page.data, at, size);
		bool		first = at % file->size == 0;

		/* A blank segment keeps its size in this field; segment.h says why. */
		if (first)
			header->xlp_seg_size = 0;
		if (readable && pg_memory_is_all_zeros(page.data, size))
			continue;
		memset(page.data, 0, size);
		if (first)
			header->xlp_seg_size = file->size;
		if (!walspeed_segment_file_write(file, page.data, at, size))
			return false;
		*erased += size;
	}
	return true;
}

/*
 * A read-only segment that lies wholly past the end can go instead. One that
 * cannot even be read must stay, since nobody has seen what it holds.
 */
static bool
remove_segment(const WalspeedSegmentFile *file, const WalspeedWalEnd *wal, XLogRecPtr position)
{
	return walspeed_round_down(position, wal->segment_size) >= wal->end && access(file->path, R_OK) == 0 &&
		unlink(file->path) == 0 && walspeed_sync_path(XLOGDIR);
}

char *
walspeed_erase(const WalspeedWalEnd *wal, XLogRecPtr upto, uint64 *erased)
{
	/*
	 * Backwards, a piece at a time, so that a crash leaves no long hole for
	 * the next survey to stop at.
	 */
	while (upto > wal->end)
	{
		XLogRecPtr	from = Max(wal->end, walspeed_round_down(upto - 1, Min(wal->segment_size, WALSPEED_MAX_WRITE_AHEAD)));
		uint64		before = *erased;
		WalspeedSegmentFile file;
		bool		ok;

		if (walspeed_segment_file_open(&file, XLOGDIR, wal, from, O_RDWR))
			ok = walspeed_close_after(file.fd, erase_pages(&file, from, upto, erased) &&
									  (*erased == before || WALSPEED_FAULT(NO_SCRUB_FLUSH) || fsync(file.fd) == 0));
		else
			ok = errno == ENOENT || (errno == EACCES && remove_segment(&file, wal, from));
		if (!ok)
			return psprintf("could not erase stale WAL in file \"%s\": %m", file.path);
		upto = from;
	}
	return NULL;
}
