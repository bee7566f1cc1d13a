/*-------------------------------------------------------------------------
 *
 * blank.c
 *	  Filling a segment with zeros.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/file_utils.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/fd.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/segments/blank.h"
#include "walspeed/commit/segments/segment.h"

/* Each piece reaches the device before the next, so no commit queues behind more. */
#define FILL_BYTES (256 * 1024)

static bool
write_piece(int fd, off_t offset, size_t size)
{
	static pg_attribute_aligned(XLOG_BLCKSZ) char zeros[FILL_BYTES];
	struct iovec iov = {zeros, size};
	instr_time	start = pgstat_prepare_io_time(track_wal_io_timing);
	bool		ok;

	walspeed_segment_mark_blank(zeros, offset == 0);

	/*
	 * Waiting for write-back consumes its error, so that a later sync would
	 * not report it. That is safe here: we check the result, and nobody else
	 * syncs this file.
	 */
	pgstat_report_wait_start(WAIT_EVENT_WAL_INIT_WRITE);
	ok = pg_pwritev_with_retry(fd, &iov, 1, offset) >= 0 &&
		(!enableFsync ||
		 sync_file_range(fd, offset, size, SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER) == 0 ||
		 errno == ENOSYS);
	pgstat_report_wait_end();
	if (ok)
		pgstat_count_io_op_time(IOOBJECT_WAL, IOCONTEXT_INIT, IOOP_WRITE, start, 1, size);
	return ok;
}

/* Real zeros: blocks that are only allocated cost a journal commit when first written. */
bool
walspeed_blank_fill(int fd, off_t offset, bool in_worker)
{
	while (offset < wal_segment_size)
	{
		off_t		upto = walspeed_unit_end(offset, FILL_BYTES);

		if ((in_worker && ShutdownRequestPending) || !write_piece(fd, offset, upto - offset))
			return false;
		offset = upto;
	}
	return true;
}

bool
walspeed_blank_fill_sparse(int fd)
{
	return write_piece(fd, 0, XLOG_BLCKSZ) && ftruncate(fd, wal_segment_size) == 0;
}

bool
walspeed_blank_flush(int fd)
{
	instr_time	start = pgstat_prepare_io_time(track_wal_io_timing);
	bool		ok;

	pgstat_report_wait_start(WAIT_EVENT_WAL_INIT_SYNC);
	ok = pg_fsync(fd) == 0;
	pgstat_report_wait_end();
	if (ok)
		pgstat_count_io_op_time(IOOBJECT_WAL, IOCONTEXT_INIT, IOOP_FSYNC, start, 1, 0);
	return ok;
}
