/*-------------------------------------------------------------------------
 *
 * prealloc.c
 *	  Creates segments ahead of need, on a primary or a streaming standby.
 *
 * This is only ever an optimization: whoever needs a missing segment creates it.
 * So no failure here is more than a log line, and a pause.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "replication/walreceiver.h"
#include "storage/fd.h"
#include "utils/pgstat_internal.h"
#include "walspeed/commit/blank.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/prealloc.h"
#include "walspeed/commit/prealloc_policy.h"
#include "walspeed/commit/segment.h"
#include "walspeed/commit/xlog_access.h"
#include "walspeed/core/settings.h"
#include "walspeed/core/stats.h"
#include "walspeed/os/clock.h"
#include "walspeed/seams.h"

#define BUSY_POLL_MS 100
#define IDLE_POLL_MS 1000
#define BACKOFF_MS 2000

/* Where WAL is being written. */
typedef struct WritePoint
{
	XLogRecPtr	position;
	TimeLineID	tli;
	bool		primary;
} WritePoint;

static WritePoint last_point;
static int64 last_sample_ms;
static uint64 rate;				/* bytes a second */
static XLogSegNo seen_upto;		/* segments up to here were found, on
								 * last_point.tli */
static XLogSegNo created_from;	/* our latest unbroken run of segments */
static XLogSegNo created_upto;
static int64 paused_until_ms;
static bool backing_off;

/* Returns false while no WAL is being written: in recovery, and not streaming. */
static bool
find_write_point(WritePoint *point)
{
	bool		streaming;

	point->primary = !RecoveryInProgress();
	if (point->primary)
	{
		point->position = walspeed_xlog_flushed();
		point->tli = GetWALInsertionTimeLine();
		return true;
	}

	/*
	 * A receiver counts as streaming before it has connected. Until WAL of
	 * its timeline has arrived, a blank segment there would hide the older
	 * timeline's segment of the same number from recovery.
	 */
	SpinLockAcquire(&WalRcv->mutex);
	point->position = WalRcv->flushedUpto;
	point->tli = WalRcv->receivedTLI;
	streaming = WalRcv->walRcvState == WALRCV_STREAMING && point->tli == WalRcv->receiveStartTLI &&
		WalRcv->flushedUpto > WalRcv->receiveStart;
	SpinLockRelease(&WalRcv->mutex);
	return streaming && IsInstallXLogFileSegmentActive();
}

static void
track_rate(const WritePoint *point, int64 now_ms)
{
	if (point->tli != last_point.tli || point->position < last_point.position)
		rate = seen_upto = created_upto = 0;
	else
		rate = walspeed_prealloc_rate(rate, point->position - last_point.position,
									  now_ms - last_sample_ms);
	last_point = *point;
	last_sample_ms = now_ms;
}

/* Could the volume spare this many more bytes? */
static bool
have_space_for(uint64 bytes)
{
	struct statvfs fs;

	return statvfs(XLOGDIR, &fs) == 0 &&
		(uint64) fs.f_bavail * fs.f_frsize >=
		bytes + walspeed_prealloc_reserve((uint64) fs.f_blocks * fs.f_frsize, wal_segment_size);
}

static bool
below_max_wal_size(void)
{
	DIR		   *dir = AllocateDir(XLOGDIR);
	const struct dirent *entry;
	uint64		size = wal_segment_size;

	while ((entry = ReadDir(dir, XLOGDIR)) != NULL)
		if (IsXLogFileName(entry->d_name))
			size += wal_segment_size;
	FreeDir(dir);
	return size <= (uint64) max_wal_size_mb * 1024 * 1024;
}

/* Logs only the first of a run of failures. */
void
walspeed_prealloc_back_off(const char *reason)
{
	if (!backing_off)
		ereport(LOG,
				errmsg("walspeed: not creating WAL segments ahead: %s", reason),
				errdetail("Segments are created when they are needed, which delays commits."),
				errhint("Check the free space and the health of the volume that holds \"%s\".", XLOGDIR));
	backing_off = true;
	paused_until_ms = walspeed_now_ns() / NS_PER_MS + BACKOFF_MS;
	walspeed_count(WALSPEED_PREALLOCATION_BACKOFFS, 1);
	walspeed_report_error(&walspeed_stats->report, "not creating WAL segments ahead: %s", reason);
}

static bool
fill_segment(int fd)
{
	bool		mapped = walspeed_engine->insert_ptr != NULL;

	/* Allocated at once, it usually gets extents that huge pages can map. */
	if (mapped && fallocate(fd, 0, 0, wal_segment_size) != 0 && errno != EOPNOTSUPP)
		return false;
	return mapped || wal_init_zero ? walspeed_blank_fill(fd, 0, true) : walspeed_blank_fill_sparse(fd);
}

/* Names the file as the first missing segment, if its timeline is still being written. */
static bool
install_segment(char *tmppath, XLogSegNo segno, TimeLineID tli)
{
	WritePoint	point;
	bool		installed = false;

	/* A commit may be waiting for the lock, so list the directory first. */
	if (!below_max_wal_size())
		return false;

	walspeed_segment_lock();
	if (find_write_point(&point) && point.tli == tli)
	{
		segno = Max(segno, point.position / wal_segment_size);
		while (walspeed_segment_exists(segno, tli))
			segno++;
		installed = walspeed_xlog_install_segment(segno, tli, tmppath);
	}
	walspeed_segment_unlock();

	if (!installed)
		return false;

	/*
	 * After a long stall, we may have taken a removed segment for a missing
	 * one.
	 */
	if (segno <= XLogGetLastRemovedSegno())
	{
		char		path[MAXPGPATH];

		XLogFilePath(path, tli, segno, wal_segment_size);
		(void) durable_unlink(path, LOG);
		return false;
	}

	if (segno != created_upto + 1)
		created_from = segno;
	created_upto = segno;
	backing_off = false;
	walspeed_count(WALSPEED_SEGMENTS_PREALLOCATED, 1);
	return true;
}

static bool
create_segment(XLogSegNo segno, TimeLineID tli)
{
	int			flags = O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC;
	char		tmppath[MAXPGPATH];
	bool		installed = false;
	int			fd;

	/*
	 * Direct writers would have to evict the zeros; buffered ones want them
	 * cached.
	 */
	if (walspeed_armed() && walspeed_engine_bypasses_cache())
		flags |= O_DIRECT;

	walspeed_segment_temporary_path(tmppath);
	fd = BasicOpenFile(tmppath, flags);
	if (fd >= 0 && fill_segment(fd) && walspeed_blank_flush(fd))
		installed = install_segment(tmppath, segno, tli);
	else if (!ShutdownRequestPending)
		walspeed_prealloc_back_off(strerror(errno));

	if (fd >= 0)
		close(fd);
	if (!installed)
		unlink(tmppath);
	pgstat_flush_io(false);
	return installed;
}

/* Gives a segment that stock would not have had back to a volume that has run short. */
static bool
release_segment(const WritePoint *point)
{
	if (!point->primary || created_upto < created_from ||
		created_upto <= point->position / wal_segment_size || have_space_for(0))
		return false;
	seen_upto = 0;
	return walspeed_segment_remove_unused(created_upto--, point->tli);
}

bool
walspeed_prealloc_due(XLogSegNo segno)
{
	uint64		wanted = walspeed_prealloc_segments(walspeed_preallocate_mb, rate, wal_segment_size);
	uint64		soon = walspeed_prealloc_segments(-1, rate, wal_segment_size);

	return segno <= walspeed_xlog_flushed() / wal_segment_size + Min(wanted, soon) &&
		walspeed_now_ns() / NS_PER_MS >= paused_until_ms;
}

bool
walspeed_prealloc_left_blank(XLogSegNo segno)
{
	return last_point.primary && segno >= created_from && segno <= created_upto;
}

long
walspeed_prealloc_step(void)
{
	int64		now_ms = walspeed_now_ns() / NS_PER_MS;
	WritePoint	point;
	XLogSegNo	current;
	XLogSegNo	wanted;
	long		poll_ms;

	if (!find_write_point(&point))
		return BUSY_POLL_MS;
	track_rate(&point, now_ms);
	if (release_segment(&point))
		return 0;

	/*
	 * A primary's engine wakes us at each new segment; a WAL receiver does
	 * not.
	 */
	poll_ms = rate > 0 || !point.primary ? BUSY_POLL_MS : IDLE_POLL_MS;
	current = point.position / wal_segment_size;
	wanted = current + walspeed_prealloc_segments(walspeed_preallocate_mb, rate, wal_segment_size);
	if (wanted == current)
		return IDLE_POLL_MS;

	seen_upto = Max(seen_upto, current - 1);
	while (seen_upto < wanted && walspeed_segment_exists(seen_upto + 1, point.tli))
		seen_upto++;

	if (seen_upto >= wanted || now_ms < paused_until_ms || !below_max_wal_size())
		return poll_ms;
	if (!have_space_for(wal_segment_size))
		walspeed_prealloc_back_off("the volume is nearly full");
	else if (create_segment(seen_upto + 1, point.tli))
		return 0;
	return poll_ms;
}
