/*-------------------------------------------------------------------------
 *
 * progress.c
 *	  Logs how far recovery has come.
 *
 * PostgreSQL's own progress message gives a position but no end, so nobody can
 * tell from it how long recovery will take. Ours adds a percentage and the time
 * left wherever the end is known. That time includes the checkpoint that ends
 * recovery, which may take longer than redo. Nothing but the log depends on this
 * file.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <unistd.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogrecovery.h"
#include "miscadmin.h"
#include "postmaster/startup.h"
#include "replication/walreceiver.h"
#include "storage/fd.h"
#include "walspeed/os/clock.h"
#include "walspeed/replay/progress.h"
#include "walspeed/replay/records/wal_file.h"
#include "walspeed/replay/restart/analysis.h"
#include "walspeed/replay/restart/chains.h"
#include "walspeed/replay/stats.h"
#include "walspeed/replay/writes/forecast.h"
#include "walspeed/replay/writes/forecast_policy.h"
#include "walspeed/seams.h"

#define MB (1024.0 * 1024.0)

/* The startup process's: where 0% is, and when redo began. */
static XLogRecPtr start_lsn;
static int64 start_ns;

/* The rate is measured from the last time that a message was due. */
static XLogRecPtr logged_lsn;
static int64 logged_ns;
static double logged_pages;		/* that were unwritten then */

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

/* Does recovery end with a checkpoint, once it gets to its destination? */
static bool
checkpoint_is_ahead(void)
{
	return !ArchiveRecoveryRequested ||
		(recoveryTarget == RECOVERY_TARGET_LSN && recoveryTargetAction == RECOVERY_TARGET_ACTION_PROMOTE);
}

/* Returns how long that checkpoint will take, given the WAL since the last call. */
static double
forecast_checkpoint(uint64 wal_done, uint64 wal_left)
{
	double		before = logged_pages;
	uint32		pending = walspeed_pages_pending();

	if (!checkpoint_is_ahead())
		return 0;
	logged_pages = walspeed_unwritten_pages() + pending;
	return walspeed_checkpoint_seconds(pending + walspeed_pages_to_come(logged_pages - before, wal_done, wal_left, NBuffers));
}

/* "rate" is that of the "wal_done" bytes before "lsn". */
static void
log_time_left(XLogRecPtr lsn, XLogRecPtr end, uint64 wal_done, double rate)
{
	double		reading = (end - lsn) / rate;
	double		rebuilding = walspeed_analysing ? walspeed_analysis_seconds_put_off(end - lsn) : 0;

	ereport(LOG,
			errmsg("walspeed: replay progress: %d%% at %X/%X, %.0f MB/s, about %.0f s left",
				   (int) (100.0 * (lsn - start_lsn) / (end - start_lsn)), LSN_FORMAT_ARGS(lsn),
				   rate / MB, reading + rebuilding + forecast_checkpoint(wal_done, end - lsn)),
			walspeed_replay_stats->restart == WALSPEED_RESTART_INSTANT ?
			errdetail("The server will open sooner, in about %.0f s.", reading) : 0);
}

static bool
message_is_due(int64 now_ns)
{
	return log_startup_progress_interval > 0 && (now_ns - logged_ns) / NS_PER_MS >= log_startup_progress_interval;
}

/* replay.c calls this with the start of the first record. */
void
walspeed_progress_begin(XLogRecPtr lsn)
{
	start_lsn = logged_lsn = lsn;
	start_ns = logged_ns = walspeed_now_ns();

	/* The first message then goes by what has happened during redo. */
	(void) forecast_checkpoint(0, 0);
}

/*
 * replay.c calls this at each tick. It logs as often as
 * log_startup_progress_interval says.
 */
void
walspeed_progress_tick(int64 now_ns, XLogRecPtr lsn)
{
	uint64		wal_done = lsn - logged_lsn;
	double		rate;
	XLogRecPtr	end;

	if (!message_is_due(now_ns) || lsn <= logged_lsn)
		return;
	rate = (double) wal_done * NS_PER_S / (now_ns - logged_ns);
	end = destination(lsn);
	logged_lsn = lsn;
	logged_ns = now_ns;

	/* A standby that keeps up has no news. Its next backlog starts from here. */
	if (StandbyMode && reachedConsistency &&
		(end < lsn + wal_segment_size || recovery_min_apply_delay > 0))
		start_lsn = lsn;
	else if (end > lsn)
		log_time_left(lsn, end, wal_done, rate);
	else
		ereport(LOG,
				errmsg("walspeed: replay progress: at %X/%X, %.0f MB/s",
					   LSN_FORMAT_ARGS(lsn), rate / MB));
}

/* This is called from time to time between the last record and the end of the checkpoint. */
void
walspeed_progress_finishing(void)
{
	int64		now_ns = walspeed_now_ns();

	if (!message_is_due(now_ns))
		return;
	logged_ns = now_ns;
	ereport(LOG,
			errmsg("walspeed: replay progress: all WAL applied, writing the data files, about %.0f s left",
				   walspeed_checkpoint_seconds(0)));
}

/*
 * RequestCheckpoint() calls this in any process that is about to sleep until a
 * checkpoint starts or ends. Returns the most milliseconds to sleep, or -1.
 */
long
walspeed_progress_awaiting_checkpoint(void)
{
	int64		waited_ms;

	/* Only a startup process that has replayed has a start. */
	if (start_ns == 0 || log_startup_progress_interval == 0)
		return -1;
	walspeed_progress_finishing();
	waited_ms = (walspeed_now_ns() - logged_ns) / NS_PER_MS;
	return Max(log_startup_progress_interval - waited_ms, 1);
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
