/*-------------------------------------------------------------------------
 *
 * drain.c
 *	  Moves a primary's WAL from the ring to its segments.
 *
 * A drain copies frames to the segments, syncs those, hands finished ones to
 * the archiver, notes all that in the ring's header, and only then frees the
 * space. A crash at any point before the header is written leaves the frames
 * in force, and they are copied again. If the space were freed before that,
 * new frames could overwrite the ones at which the header says to start.
 *
 * Any process may drain: the worker does, and whoever cannot wait for it.
 *
 * A reader that needs WAL sooner copies it without syncing. The drain copies
 * it again, so that it syncs only what it has itself written, through a
 * descriptor that cannot have missed a write-back error.
 *
 * So there are three positions, each at or before the next:
 *
 *   drained   durable in pg_wal
 *   copied    readable in pg_wal
 *   durable   durable in the ring
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "miscadmin.h"
#include "pgstat.h"
#include "storage/fd.h"
#include "storage/lwlock.h"
#include "utils/pgstat_internal.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/ring/attach.h"
#include "walspeed/commit/ring/drain.h"
#include "walspeed/commit/ring/reader.h"
#include "walspeed/commit/ring/store.h"
#include "walspeed/commit/segments/segment.h"
#include "walspeed/commit/xlog_access.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/helpers.h"
#include "walspeed/core/injection.h"
#include "walspeed/core/stats.h"
#include "walspeed/os/clock.h"
#include "walspeed/os/file.h"

/* A drain is due at each segment's end, after this much of the ring, or after this long. */
#define MAX_STRIDE_BYTES (4 * 1024 * 1024)
#define INTERVAL_MS 200

/* For so long after a drain, the worker expects more WAL. */
#define BUSY_MS 1000

/* One drain takes no more strides than this, so that a full ring gets room soon. */
#define STRIDES_A_DRAIN 2

typedef struct Drain
{
	/* Held for a whole drain. */
	LWLock		lock;

	/*
	 * Held, after that, to write to the segments. Otherwise one process's
	 * zeros at the end of a page could land on another's later WAL. It
	 * protects the "copied" position, whose LSN may also be read without it.
	 */
	LWLock		copy_lock;
	uint64		copied_position;
	pg_atomic_uint64 copied_lsn;
} Drain;

/* One process's pass over some frames. */
typedef struct Copy
{
	WalspeedRingReader reader;
	WalspeedRingCursor cursor;
	bool		syncs;
	XLogRecPtr	anchor;			/* for the header; see ring_format.h */
	int			fd;				/* of the segment being written, or -1 */
	XLogSegNo	segno;
} Copy;

static Drain *shared;

static void
init_shmem(void *memory)
{
	shared = memory;
	LWLockInitialize(&shared->lock, LWLockNewTrancheId());
	LWLockRegisterTranche(shared->lock.tranche, "WalspeedRingDrain");
	LWLockInitialize(&shared->copy_lock, LWLockNewTrancheId());
	LWLockRegisterTranche(shared->copy_lock.tranche, "WalspeedRingCopy");
	pg_atomic_init_u64(&shared->copied_lsn, InvalidXLogRecPtr);
}

const WalspeedShmem walspeed_drain_shmem = {
	.name = "walspeed ring drain",
	.size = sizeof(Drain),
	.init = init_shmem,
};

void
walspeed_drain_arm(void)
{
	shared->copied_position = walspeed_ring->drained.position;
	pg_atomic_write_u64(&shared->copied_lsn, walspeed_ring->drained.lsn);
}

static uint64
stride(void)
{
	return Min(walspeed_ring->header.size / 8, MAX_STRIDE_BYTES);
}

static bool
crosses_a_stride(WalspeedRingCursor before, WalspeedRingCursor after)
{
	return before.position / stride() != after.position / stride() ||
		before.lsn / wal_segment_size != after.lsn / wal_segment_size;
}

pg_noreturn static void
fail(const Copy *copy, const char *action)
{
	int			save_errno = errno;
	char		name[MAXFNAMELEN];

	XLogFileName(name, walspeed_ring->header.tli, copy->segno, wal_segment_size);
	errno = save_errno;
	ereport(PANIC,
			errcode_for_file_access(),
			errmsg("could not %s WAL file \"%s\": %m", action, name),
			errdetail("Its WAL is safe in the ring."),
			errhint("Check the free space and the health of the volume that holds \"%s\".", XLOGDIR));
}

static void
close_segment(Copy *copy)
{
	if (copy->fd < 0)
		return;
	if (copy->syncs && !WALSPEED_FAULT(NO_DRAIN_FLUSH))
	{
		instr_time	start = pgstat_prepare_io_time(track_wal_io_timing);

		pgstat_report_wait_start(WAIT_EVENT_WAL_SYNC);
		if (pg_fdatasync(copy->fd) != 0)
			fail(copy, "fdatasync");
		pgstat_report_wait_end();
		pgstat_count_io_op_time(IOOBJECT_WAL, IOCONTEXT_NORMAL, IOOP_FSYNC, start, 1, 0);
	}
	if (close(copy->fd) != 0)
		fail(copy, "close");
	copy->fd = -1;
}

static void
write_wal(Copy *copy, const char *wal, XLogRecPtr from, XLogRecPtr upto)
{
	for (XLogRecPtr at = from; at < upto;)
	{
		XLogRecPtr	stop = Min(upto, walspeed_unit_end(at, wal_segment_size));
		instr_time	start;

		if (copy->fd < 0 || copy->segno != at / wal_segment_size)
		{
			close_segment(copy);
			copy->segno = at / wal_segment_size;
			copy->fd = walspeed_segment_open(copy->segno, walspeed_ring->header.tli, O_RDWR | O_CLOEXEC);
		}
		start = pgstat_prepare_io_time(track_wal_io_timing);
		pgstat_report_wait_start(WAIT_EVENT_WAL_WRITE);
		if (!walspeed_write_all(copy->fd, wal + (at - from), stop - at, at % wal_segment_size, false))
			fail(copy, "write to");
		pgstat_report_wait_end();
		pgstat_count_io_op_time(IOOBJECT_WAL, IOCONTEXT_NORMAL, IOOP_WRITE, start, 1, stop - at);
		at = stop;
	}
}

/*
 * Reads the next frames and advances the cursor. The result lasts until the
 * next call.
 */
static const char *
gather(Copy *copy)
{
	const char *wal;
	const char *reason;
	WalspeedRingRead result;

	pgstat_report_wait_start(WAIT_EVENT_WAL_READ);
	result = walspeed_ring_gather(&copy->reader, &copy->cursor, &wal);
	pgstat_report_wait_end();
	if (result == WALSPEED_RING_READ_OK)
		return wal;
	reason = result == WALSPEED_RING_READ_FAILED ? strerror(errno) : "the frame there is corrupt";
	ereport(PANIC,
			errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("could not read back ring \"%s\" at offset %" PRIu64 ": %s", walspeed_own_ring.path,
				   walspeed_ring_offset(&walspeed_ring->header, copy->cursor.position),
				   reason),
			errhint("Check the storage that holds the ring."));
}

/* Writes what was gathered. The caller holds copy_lock. */
static void
put(Copy *copy, const char *wal, XLogRecPtr from)
{
	XLogRecPtr	upto = copy->cursor.lsn;
	bool		is_last = upto >= pg_atomic_read_u64(&shared->copied_lsn);

	Assert(LWLockHeldByMe(&shared->copy_lock));

	/*
	 * Zeros follow the last record, and not what a recycled segment held. But
	 * if a reader has copied further already, they would erase its WAL.
	 */
	write_wal(copy, wal, from, is_last ? walspeed_round_up(upto, XLOG_BLCKSZ) : upto);
	if (is_last)
	{
		shared->copied_position = copy->cursor.position;

		/*
		 * Pairs with walspeed_drain_for_reader(): whoever sees this finds the
		 * WAL in the file.
		 */
		pg_atomic_write_membarrier_u64(&shared->copied_lsn, upto);
	}

	/*
	 * The anchor must not be all zeros, as after a segment switch: those
	 * would match any blank segment.
	 */
	while (upto > from && wal[upto - from - 1] == 0)
		upto--;
	if (upto > from)
		copy->anchor = upto;
}

static Copy
begin_copy(WalspeedRingCursor from, WalspeedRingCursor limit, bool syncs)
{
	Copy		copy = {.cursor = from,.syncs = syncs,.fd = -1};

	Assert(CritSectionCount > 0);
	copy.reader.fd = walspeed_ring_store_fd();
	copy.reader.header = &walspeed_ring->header;
	copy.reader.limit = limit.position;
	return copy;
}

/*
 * Drains up to STRIDES_A_DRAIN strides. The caller holds the lock. A failure
 * is a PANIC, which keeps it, so that nobody else frees the space.
 */
static void
drain_once(void)
{
	WalspeedRingCursor drained;
	WalspeedRingCursor durable;
	Copy		copy;

	Assert(LWLockHeldByMe(&shared->lock));
	if (!walspeed_ring_store_cursors(&drained, &durable) || drained.position == durable.position)
		return;

	START_CRIT_SECTION();
	copy = begin_copy(drained, durable, true);
	while (copy.cursor.position < Min(durable.position, drained.position + STRIDES_A_DRAIN * stride()))
	{
		XLogRecPtr	from = copy.cursor.lsn;
		const char *wal = gather(&copy);

		LWLockAcquire(&shared->copy_lock, LW_EXCLUSIVE);
		put(&copy, wal, from);
		LWLockRelease(&shared->copy_lock);
	}
	close_segment(&copy);
	WALSPEED_INJECTION_POINT("drain-before-header");

	/* Before the release, which is what lets a checkpoint recycle them. */
	for (XLogSegNo segno = drained.lsn / wal_segment_size; segno < copy.cursor.lsn / wal_segment_size; segno++)
		walspeed_xlog_finish_segment(segno, walspeed_ring->header.tli);
	walspeed_ring_store_release(copy.cursor, copy.anchor);
	END_CRIT_SECTION();
}

void
walspeed_drain_note_progress(WalspeedRingCursor before, WalspeedRingCursor after)
{
	if (crosses_a_stride(before, after) && !walspeed_helper_wake(WALSPEED_WORKER))
		walspeed_engine_wake_walwriter();
}

void
walspeed_drain_make_room(WalspeedRingCursor end)
{
	WalspeedRingCursor drained;
	WalspeedRingCursor durable;

	walspeed_count(WALSPEED_RING_STALLS, 1);
	walspeed_stall_begin();
	if (LWLockAcquireOrWait(&shared->lock, LW_EXCLUSIVE))
	{
		(void) walspeed_ring_store_cursors(&drained, &durable);
		if (end.position > drained.position && !walspeed_ring_has_room(&walspeed_ring->header, drained, end))
			drain_once();
		LWLockRelease(&shared->lock);
	}
	walspeed_stall_end();
}

void
walspeed_drain_all(void)
{
	XLogRecPtr	goal = walspeed_xlog_flushed();
	WalspeedRingCursor drained;
	WalspeedRingCursor durable;

	while (walspeed_ring_store_cursors(&drained, &durable) && drained.lsn < goal)
	{
		if (!LWLockAcquireOrWait(&shared->lock, LW_EXCLUSIVE))
			continue;
		drain_once();
		LWLockRelease(&shared->lock);
	}
}

/*
 * The frames that we read cannot be overwritten meanwhile: a drain frees only
 * what has been copied, and we hold the lock that copying takes.
 */
void
walspeed_drain_for_reader(XLogRecPtr upto)
{
	WalspeedRingCursor drained;
	WalspeedRingCursor durable;
	WalspeedRingCursor copied;
	Copy		copy;

	/*
	 * Pairs with the write in put(), so that our read of the file comes after
	 * this.
	 */
	if (upto <= pg_atomic_read_membarrier_u64(&shared->copied_lsn))
		return;

	START_CRIT_SECTION();
	LWLockAcquire(&shared->copy_lock, LW_EXCLUSIVE);
	(void) walspeed_ring_store_cursors(&drained, &durable);
	copied.position = shared->copied_position;
	copied.lsn = pg_atomic_read_u64(&shared->copied_lsn);
	copy = begin_copy(copied, durable, false);
	while (copy.cursor.lsn < Min(upto, durable.lsn))
	{
		XLogRecPtr	from = copy.cursor.lsn;

		put(&copy, gather(&copy), from);
	}
	close_segment(&copy);
	LWLockRelease(&shared->copy_lock);
	END_CRIT_SECTION();
}

/* Returns the milliseconds until a drain is due, having done one if it was. */
static long
drain_if_due(void)
{
	static int64 last_ms;
	int64		now_ms = walspeed_now_ns() / NS_PER_MS;
	WalspeedRingCursor drained;
	WalspeedRingCursor durable;

	if (!walspeed_ring_store_cursors(&drained, &durable) || drained.position == durable.position)
		return now_ms < last_ms + BUSY_MS ? INTERVAL_MS : LONG_MAX;
	if (!crosses_a_stride(drained, durable) && now_ms < last_ms + INTERVAL_MS)
		return last_ms + INTERVAL_MS - now_ms;

	last_ms = now_ms;
	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	drain_once();
	LWLockRelease(&shared->lock);
	return 0;
}

long
walspeed_drain_step(void)
{
	long		delay_ms = drain_if_due();

	if (delay_ms == 0)
		pgstat_flush_io(false);
	return delay_ms;
}

void
walspeed_drain_stand_in(void)
{
	if (walspeed_helpers_running(WALSPEED_WORKER) == 0 && drain_if_due() == 0)
		walspeed_engine_wake_walwriter();
}
