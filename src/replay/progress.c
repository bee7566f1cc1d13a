/*-------------------------------------------------------------------------
 *
 * progress.c
 *	  Logs how far recovery has come.
 *
 * PostgreSQL's own progress message gives a position but no end, so nobody can
 * tell from it how long recovery will take. Ours adds a percentage and the time
 * left wherever the end is known. Nothing but the log depends on this file.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <unistd.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogrecovery.h"
#include "postmaster/startup.h"
#include "replication/walreceiver.h"
#include "storage/fd.h"
#include "walspeed/os/clock.h"
#include "walspeed/replay/progress.h"
#include "walspeed/replay/records/wal_file.h"
#include "walspeed/replay/stats.h"

#define MB (1024.0 * 1024.0)

/* The startup process's: where 0% is, and when redo began. */
static XLogRecPtr start_lsn;
static int64 start_ns;

/* The rate is measured from the last time that a message was due. */
static XLogRecPtr logged_lsn;
static int64 logged_ns;

/* A recycled or blank page does not carry its own address. */
static bool
page_is_written(XLogRecPtr page)
{
	char		path[MAXPGPATH];
	XLogPageHeaderData header;
	XLogSegNo	segno;
	int			fd;
	bool		written;

	XLByteToSeg(page, segno, wal_segment_size);
	XLogFilePath(path, walspeed_wal_file.tli, segno, wal_segment_size);
	fd = BasicOpenFile(path, O_RDONLY);
	if (fd < 0)
		return false;
	written = pg_pread(fd, &header, sizeof(header), XLogSegmentOffset(page, wal_segment_size)) == sizeof(header) &&
		header.xlp_magic == XLOG_PAGE_MAGIC && header.xlp_pageaddr == page;
	close(fd);
	return written;
}

/*
 * Estimates where the WAL in pg_wal ends, from page headers alone. It does
 * not grow during crash recovery, so one search is enough.
 */
static XLogRecPtr
end_of_local_wal(XLogRecPtr from)
{
	static XLogRecPtr end;

	if (end != InvalidXLogRecPtr)
		return end;
	end = from - XLogSegmentOffset(from, wal_segment_size);
	while (page_is_written(end + wal_segment_size))
		end += wal_segment_size;
	for (int step = wal_segment_size / 2; step >= XLOG_BLCKSZ; step /= 2)
		if (page_is_written(end + step))
			end += step;
	end += XLOG_BLCKSZ;
	return end;
}

/* Where replay is heading, or invalid if nothing says so. */
static XLogRecPtr
destination(XLogRecPtr lsn)
{
	XLogRecPtr	end;

	if (!InArchiveRecovery)
		return end_of_local_wal(lsn);
	if (recoveryTarget == RECOVERY_TARGET_LSN)
		return recoveryTargetLSN;
	SpinLockAcquire(&WalRcv->mutex);
	end = WalRcv->latestWalEnd;
	SpinLockRelease(&WalRcv->mutex);
	return end;
}

/* replay.c calls this with the start of the first record. */
void
walspeed_progress_begin(XLogRecPtr lsn)
{
	start_lsn = logged_lsn = lsn;
	start_ns = logged_ns = walspeed_now_ns();
}

/*
 * replay.c calls this at each tick. It logs as often as
 * log_startup_progress_interval says.
 */
void
walspeed_progress_tick(int64 now_ns, XLogRecPtr lsn)
{
	double		seconds = (double) (now_ns - logged_ns) / NS_PER_S;
	double		rate;
	XLogRecPtr	end;

	if (log_startup_progress_interval == 0 || seconds * 1000 < log_startup_progress_interval ||
		lsn <= logged_lsn)
		return;
	rate = (lsn - logged_lsn) / seconds;
	end = destination(lsn);
	logged_lsn = lsn;
	logged_ns = now_ns;

	/* A standby that keeps up has no news. Its next backlog starts from here. */
	if (StandbyMode && reachedConsistency &&
		(end < lsn + wal_segment_size || recovery_min_apply_delay > 0))
		start_lsn = lsn;
	else if (end > lsn)
		ereport(LOG,
				errmsg("walspeed: replay progress: %d%% at %X/%X, %.0f MB/s, about %.0f s left",
					   (int) (100.0 * (lsn - start_lsn) / (end - start_lsn)), LSN_FORMAT_ARGS(lsn),
					   rate / MB, (end - lsn) / rate));
	else
		ereport(LOG,
				errmsg("walspeed: replay progress: at %X/%X, %.0f MB/s",
					   LSN_FORMAT_ARGS(lsn), rate / MB));
}

/* replay.c calls this last, so that the totals include the final writes. */
void
walspeed_progress_end(void)
{
	double		seconds = (double) (walspeed_now_ns() - start_ns) / NS_PER_S;
	double		megabytes = walspeed_replay_counted(WALSPEED_REPLAY_WAL_BYTES) / MB;

	ereport(LOG,
			errmsg("walspeed: replay done: %.1f MB in %.2f s", megabytes, seconds),
			errdetail_internal("%s", walspeed_replay_stats_describe()));
}
