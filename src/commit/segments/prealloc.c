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
#include <limits.h>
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
#include "walspeed/commit/engine.h"
#include "walspeed/commit/medium.h"
#include "walspeed/commit/segments/blank.h"
#include "walspeed/commit/segments/prealloc.h"
#include "walspeed/commit/segments/prealloc_policy.h"
#include "walspeed/commit/segments/segment.h"
#include "walspeed/commit/xlog_access.h"
#include "walspeed/core/settings.h"
#include "walspeed/core/stats.h"
#include "walspeed/os/clock.h"
#include "walspeed/seams.h"

/* For what is about to change, such as the very end of recovery. */
#define RETRY_MS 100

/* A cause of failure beside those in errno. */
#define NEARLY_FULL (-1)

/* Where WAL is being written. */
typedef struct WritePoint
{
	XLogRecPtr	position;
	TimeLineID	tli;
	bool		primary;
} WritePoint;

/*
 * All of this belongs to the worker. A new worker starts afresh, and so never
 * gives back what its predecessor created.
 */
static WritePoint last_point;
static int64 last_sample_ms;
static uint64 rate;				/* bytes a second */
static XLogSegNo seen_upto;		/* segments up to here were found, on
								 * last_point.tli */
static XLogSegNo created_from;	/* our latest unbroken run of segments */
static XLogSegNo created_upto;
static WalspeedBackoff creation_failures;
static WalspeedBackoff fruitless_listings;
static int	install_errno;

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
	{
		rate = seen_upto = created_upto = 0;
		walspeed_backoff_reset(&fruitless_listings);
	}
	else
		rate = walspeed_prealloc_rate(rate, point->position - last_point.position,
									  now_ms - last_sample_ms);
	last_point = *point;
	last_sample_ms = now_ms;
}

/* Returns 0 if the volume could spare this many more bytes, or else the cause. */
static int
space_problem(uint64 bytes)
{
	struct statvfs fs;

	if (statvfs(XLOGDIR, &fs) != 0)
		return errno;
	return (uint64) fs.f_bavail * fs.f_frsize >=
		bytes + walspeed_prealloc_reserve((uint64) fs.f_blocks * fs.f_frsize, wal_segment_size) ? 0 : NEARLY_FULL;
}

/* Stops at the limit: a failing archive can leave any number of segments. */
static bool
below_max_wal_size(void)
{
	DIR		   *dir = AllocateDir(XLOGDIR);
	const struct dirent *entry;
	int64		room = (int64) max_wal_size_mb * 1024 * 1024 / wal_segment_size;

	while (room > 0 && (entry = ReadDir(dir, XLOGDIR)) != NULL)
		if (IsXLogFileName(entry->d_name))
			room--;
	FreeDir(dir);
	return room > 0;
}

/*
 * Returns 0 if max_wal_size has room for a segment, or else when to ask again.
 * Room comes of a checkpoint or a new setting, so without those we look ever
 * more seldom. We do look, as a checkpoint announces a removal before making it.
 */
static long
ms_until_room(int64 now_ms)
{
	static XLogSegNo last_removed;
	static int	last_limit_mb;
	XLogSegNo	removed = XLogGetLastRemovedSegno();

	if (removed != last_removed || max_wal_size_mb != last_limit_mb)
		walspeed_backoff_reset(&fruitless_listings);
	last_removed = removed;
	last_limit_mb = max_wal_size_mb;

	if (walspeed_backoff_left_ms(&fruitless_listings, now_ms) == 0)
	{
		if (below_max_wal_size())
			walspeed_backoff_reset(&fruitless_listings);
		else
			(void) walspeed_backoff_fail(&fruitless_listings, 0, now_ms);
	}
	return walspeed_backoff_left_ms(&fruitless_listings, now_ms);
}

/* The view counts every failure. The log gets only a cause that is new. */
void
walspeed_prealloc_back_off(WalspeedBackoff *failures, const char *doing, int cause)
{
	const char *reason = cause == NEARLY_FULL ? "the volume is nearly full" : strerror(cause);

	if (walspeed_backoff_fail(failures, cause, walspeed_now_ns() / NS_PER_MS))
		ereport(LOG,
				errmsg("walspeed: not %s WAL segments ahead: %s", doing, reason),
				errdetail("That is done when they are needed, which delays commits."),
				errhint("Check the free space and the health of the volume that holds \"%s\".", XLOGDIR));
	walspeed_count(WALSPEED_PREALLOCATION_BACKOFFS, 1);
	walspeed_report_error(&walspeed_stats->report, "not %s WAL segments ahead: %s", doing, reason);
}

static void
creation_failed(int cause)
{
	walspeed_prealloc_back_off(&creation_failures, "creating", cause);
}

static void
catch_install_error(ErrorData *edata)
{
	if (edata->elevel != LOG)
		return;
	install_errno = edata->saved_errno;
	edata->output_to_server = false;
}

/* PostgreSQL would log a failure at every try, and tells its caller no cause. */
static bool
rename_into_place(char *tmppath, XLogSegNo segno, TimeLineID tli)
{
	emit_log_hook_type usual_hook = emit_log_hook;
	bool		installed;

	install_errno = 0;
	emit_log_hook = catch_install_error;
	installed = walspeed_xlog_install_segment(segno, tli, tmppath);
	emit_log_hook = usual_hook;

	if (!installed && install_errno != 0)
		creation_failed(install_errno);
	else if (!installed)
		(void) walspeed_backoff_fail(&creation_failures, 0, walspeed_now_ns() / NS_PER_MS);
	return installed;
}

static bool
fill_segment(int fd)
{
	bool		mapped = walspeed_engine->insert_ptr != NULL;

	if (mapped)
		walspeed_medium_emulate_extents(fd, wal_segment_size);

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
		installed = rename_into_place(tmppath, segno, tli);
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
	walspeed_backoff_reset(&creation_failures);
	walspeed_count(WALSPEED_SEGMENTS_PREALLOCATED, 1);
	return true;
}

/*
 * Fills and syncs a temporary file, and only then names it, so that a crash
 * leaves no short segment.
 */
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
	if (walspeed_engine_armed() && walspeed_engine_bypasses_cache())
		flags |= O_DIRECT;

	walspeed_segment_temporary_path(tmppath);
	fd = BasicOpenFile(tmppath, flags);
	if (fd >= 0 && fill_segment(fd) && walspeed_blank_flush(fd))
		installed = install_segment(tmppath, segno, tli);
	else if (!ShutdownRequestPending)
		creation_failed(errno);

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
		created_upto <= point->position / wal_segment_size || space_problem(0) != NEARLY_FULL)
		return false;
	seen_upto = 0;
	walspeed_backoff_reset(&fruitless_listings);
	return walspeed_segment_remove_unused(created_upto--, point->tli);
}

bool
walspeed_prealloc_due(XLogSegNo segno)
{
	uint64		wanted = walspeed_prealloc_segments(walspeed_preallocate_mb, rate, wal_segment_size);
	uint64		soon = walspeed_prealloc_segments(-1, rate, wal_segment_size);

	return segno <= walspeed_xlog_flushed() / wal_segment_size + Min(wanted, soon);
}

bool
walspeed_prealloc_left_blank(XLogSegNo segno)
{
	return last_point.primary && segno >= created_from && segno <= created_upto;
}

/* Returns the milliseconds until the next try. */
static long
try_to_create(XLogSegNo segno, TimeLineID tli, int64 now_ms)
{
	long		delay_ms = walspeed_backoff_left_ms(&creation_failures, now_ms);
	int			problem;

	/*
	 * Asking for the free space is cheap, so a pause for that ends when it
	 * can.
	 */
	if (delay_ms > 0 && (creation_failures.cause != NEARLY_FULL || space_problem(wal_segment_size) != 0))
		return delay_ms;
	if ((delay_ms = ms_until_room(now_ms)) > 0)
		return delay_ms;

	if ((problem = space_problem(wal_segment_size)) != 0)
		creation_failed(problem);
	else if (create_segment(segno, tli))
		return 0;
	return Max(walspeed_backoff_left_ms(&creation_failures, walspeed_now_ns() / NS_PER_MS), RETRY_MS);
}

long
walspeed_prealloc_step(void)
{
	int64		now_ms = walspeed_now_ns() / NS_PER_MS;
	WritePoint	point;
	XLogSegNo	current;
	XLogSegNo	wanted;
	long		poll_ms;
	long		delay_ms;

	if (!find_write_point(&point))
		return walspeed_engine_armed() ? RETRY_MS : LONG_MAX;

	/* PostgreSQL's own writer would not notice that we take a segment back. */
	if (walspeed_engine_has_declined())
		return LONG_MAX;
	track_rate(&point, now_ms);
	if (release_segment(&point))
		return 0;

	poll_ms = walspeed_prealloc_poll_ms(rate, wal_segment_size);
	current = point.position / wal_segment_size;
	wanted = current + walspeed_prealloc_segments(walspeed_preallocate_mb, rate, wal_segment_size);
	if (wanted == current)
		return LONG_MAX;

	seen_upto = Max(seen_upto, current - 1);
	while (seen_upto < wanted && walspeed_segment_exists(seen_upto + 1, point.tli))
		seen_upto++;

	if (seen_upto >= wanted)
		return poll_ms;
	delay_ms = try_to_create(seen_upto + 1, point.tli, now_ms);
	return Min(delay_ms, poll_ms);
}
