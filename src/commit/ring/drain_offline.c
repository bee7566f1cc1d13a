/*-------------------------------------------------------------------------
 *
 * drain_offline.c
 *	  Copies a crashed ring's WAL into pg_wal.
 *
 * The order is the same as in a running server: the segments are synced, then the
 * header says that the ring is idle, and last the fence is removed. Until then, a
 * crash only means that the same bytes are copied again.
 *
 * WAL that the primary had not confirmed goes to a tail's file instead, along
 * with the segments.
 *
 * This runs before recovery, or with no server at all, so it creates segments
 * itself. It syncs whatever "fsync" says: pg_rewind recovers with that off.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "access/xlog_internal.h"
#include "common/file_perm.h"
#include "common/file_utils.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/ring/drain_offline.h"
#include "walspeed/commit/ring/fence.h"
#include "walspeed/commit/ring/reader.h"
#include "walspeed/commit/segments/segment.h"
#include "walspeed/commit/tail/tail_file.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/injection.h"
#include "walspeed/os/file.h"
#include "walspeed/os/pmem_sim.h"

/* The segment being written. Functions on it return false with errno set. */
typedef struct Segment
{
	const WalspeedRingHeader *header;
	int			fd;
	char		path[MAXPGPATH];
} Segment;

static bool
create_segment(Segment *segment)
{
	char		tmppath[MAXPGPATH];
	int			save_errno;

	walspeed_segment_temporary_path(tmppath);
	segment->fd = open(tmppath, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, pg_file_create_mode);
	if (segment->fd >= 0 && pg_pwrite_zeros(segment->fd, segment->header->segment_size, 0) >= 0 &&
		fsync(segment->fd) == 0 && rename(tmppath, segment->path) == 0)
		return true;
	save_errno = errno;
	unlink(tmppath);
	errno = save_errno;
	return false;
}

static bool
open_segment(Segment *segment, XLogRecPtr position)
{
	const WalspeedRingHeader *header = segment->header;

	XLogFilePath(segment->path, header->tli, position / header->segment_size, header->segment_size);
	segment->fd = open(segment->path, O_WRONLY | O_CLOEXEC);
	return segment->fd >= 0 || (errno == ENOENT && create_segment(segment));
}

static bool
close_segment(Segment *segment)
{
	int			fd = segment->fd;

	segment->fd = -1;
	return fd < 0 || walspeed_close_after(fd, WALSPEED_FAULT(NO_OFFLINE_DRAIN_FLUSH) || fsync(fd) == 0);
}

static bool
write_wal(Segment *segment, const char *wal, XLogRecPtr from, XLogRecPtr upto)
{
	uint32		segment_size = segment->header->segment_size;

	for (XLogRecPtr at = from; at < upto;)
	{
		XLogRecPtr	stop = Min(upto, walspeed_unit_end(at, segment_size));

		if ((segment->fd < 0 && !open_segment(segment, at)) ||
			!walspeed_write_all(segment->fd, wal + (at - from), stop - at, at % segment_size, false) ||
			(stop % segment_size == 0 && !close_segment(segment)))
			return false;
		at = stop;
	}
	return true;
}

/*
 * Marks a finished segment for the archiver. Our own recovery would do this,
 * but stock's may come next.
 */
static void
mark_ready(const WalspeedRingHeader *header, XLogSegNo segno)
{
	char		name[MAXFNAMELEN];
	char		path[MAXPGPATH];
	int			fd;

	XLogFileName(name, header->tli, segno, header->segment_size);
	StatusFilePath(path, name, ".done");
	if (access(path, F_OK) == 0)
		return;
	StatusFilePath(path, name, ".ready");
	if ((fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, pg_file_create_mode)) >= 0)
		close(fd);
}

/* A tail that is there already was left by an earlier attempt at this drain. */
static bool
keep_tail(const WalspeedTail *tail, const WalspeedRingHeader *header, WalspeedRingProblem *problem)
{
	if (tail->start == tail->end || walspeed_tail_file_exists())
		return true;
	WALSPEED_INJECTION_POINT("tail-before-file");
	if (!walspeed_tail_file_write(tail, header->system_identifier, problem))
		return false;
	WALSPEED_INJECTION_POINT("tail-after-file");
	return true;
}

/*
 * Makes the confirmed WAL durable in pg_wal, and puts the rest in "tail". With "pad",
 * zeros follow the last record, and not what a recycled segment held. A
 * standby's segment gets none, because its WAL receiver may have written
 * further.
 */
static bool
copy_confirmed(const WalspeedRingFile *ring, WalspeedRingCursor end, bool pad, WalspeedTail *tail,
			   WalspeedRingProblem *problem)
{
	const WalspeedRingHeader *header = &ring->header;
	WalspeedRingReader reader = {ring->fd, header, end.position};
	WalspeedRingCursor cursor = header->drained;
	Segment		segment = {header, -1};
	bool		ok = true;

	while (ok && cursor.position < end.position)
	{
		XLogRecPtr	from = cursor.lsn;
		XLogRecPtr	cut;
		const char *wal;

		if (walspeed_ring_gather(&reader, &cursor, &wal) != WALSPEED_RING_READ_OK || cursor.lsn > end.lsn)
			return walspeed_ring_fail(problem, WALSPEED_RING_DAMAGED,
									  "ring \"%s\" could not be read a second time at offset %" PRIu64,
									  ring->path, walspeed_ring_offset(header, cursor.position));
		cut = Min(Max(from, tail->start), cursor.lsn);
		if (cut < cursor.lsn)
			memcpy(tail->wal + (cut - tail->start), wal + (cut - from), cursor.lsn - cut);
		ok = write_wal(&segment, wal, from, pad && cut == end.lsn ? walspeed_round_up(end.lsn, XLOG_BLCKSZ) : cut);
	}
	if (!ok || !close_segment(&segment))
		return walspeed_ring_fail(problem, WALSPEED_RING_IO_ERROR,
								  "could not copy WAL from ring \"%s\" to file \"%s\": %m", ring->path, segment.path);
	if (!WALSPEED_FAULT(NO_OFFLINE_DRAIN_FLUSH) && !walspeed_sync_path(XLOGDIR))
		return walspeed_ring_fail(problem, WALSPEED_RING_IO_ERROR, "could not fsync directory \"%s\": %m", XLOGDIR);

	if (header->flags & WALSPEED_RING_ARCHIVING)
		for (XLogSegNo segno = header->drained.lsn / header->segment_size; segno < end.lsn / header->segment_size; segno++)
			mark_ready(header, segno);
	return true;
}

static bool
copy_out(const WalspeedRingFile *ring, WalspeedRingExtent extent, bool pad, WalspeedRingProblem *problem)
{
	WalspeedTail tail = {
		.tli = ring->header.tli,
		.start = extent.confirmed,
		.end = extent.end.lsn,
		.wal = palloc(extent.end.lsn - extent.confirmed),
	};
	bool		ok = copy_confirmed(ring, extent.end, pad, &tail, problem) && keep_tail(&tail, &ring->header, problem);

	pfree(tail.wal);
	return ok;
}

/* The frames stay, for any copy of the data directory that still needs them. */
static bool
mark_idle(WalspeedRingFile *ring, WalspeedRingProblem *problem)
{
	int			fd = open(ring->path, O_RDWR | O_CLOEXEC);

	if (fd < 0)
		return walspeed_ring_fail(problem, WALSPEED_RING_IO_ERROR, "could not open ring \"%s\": %m", ring->path);
	ring->header.state = WALSPEED_RING_IDLE;
	return walspeed_close_after(fd, walspeed_ring_write_header(fd, ring->path, &ring->header, problem));
}

bool
walspeed_ring_drain_offline(WalspeedRingFile *ring, const ControlFileData *control,
							XLogRecPtr *end_lsn, bool *owned, WalspeedRingProblem *problem)
{
	WalspeedRingOwner self;
	WalspeedRingExtent extent;

	/*
	 * A killed server can leave frames that are readable but not durable. If
	 * they outlived a power cut in pg_wal alone, the ring would look stale.
	 */
	if (fdatasync(ring->fd) != 0 && errno != EINVAL && errno != EROFS)
		return walspeed_ring_fail(problem, WALSPEED_RING_IO_ERROR, "could not fsync ring \"%s\": %m", ring->path);
	walspeed_pmem_sim_track(ring->fd);

	if (!walspeed_ring_identify(&self, problem) || !walspeed_ring_verify(ring, control, &extent, problem) ||
		!copy_out(ring, extent, !(ring->header.flags & WALSPEED_RING_STANDBY), problem))
		return false;
	*end_lsn = extent.confirmed;
	*owned = walspeed_ring_is_owned_by(&ring->header, &self);
	return (!*owned || mark_idle(ring, problem)) && walspeed_fence_remove(problem);
}

bool
walspeed_ring_drain_prefix(const WalspeedRingFile *ring, WalspeedRingExtent extent, WalspeedRingProblem *problem)
{
	return copy_out(ring, extent, false, problem);
}
