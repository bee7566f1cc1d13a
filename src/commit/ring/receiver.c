/*-------------------------------------------------------------------------
 *
 * receiver.c
 *	  Lets a standby's WAL receiver acknowledge from the ring.
 *
 * The receiver still writes every byte to its segment, where recovery and
 * cascading senders read it; the ring only stands in for the fsync. It is armed
 * for one stream on one timeline, because afterwards the same positions may be
 * streamed again, or restored from an archive, with other contents.
 *
 * The receiver is the ring's only writer, and needs neither append.c nor drain.c.
 * Its drain is just a sync of the segment, and then the ring's header.
 *
 * With early WAL, frames run ahead of the segment. Each then says how far WAL
 * was confirmed, and after a crash the rest is a "tail"; see tail/.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "access/xlog.h"
#include "access/xlogrecovery.h"
#include "miscadmin.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/medium.h"
#include "walspeed/commit/ring/flights.h"
#include "walspeed/commit/ring/receiver.h"
#include "walspeed/commit/ring/store.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/injection.h"
#include "walspeed/os/clock.h"

/* Write-back is started this often, to leave little for the fsync at a segment's end. */
#define WRITE_BEHIND_BYTES (1024 * 1024)

/* After so long without a frame, a drain sees to it that a crash would leave no tail. */
#define SETTLE_NS (100 * NS_PER_MS)

/*
 * A stream's first write leads from IDLE to UNARMED, and a flush from there to
 * ARMED or DECLINED. Its end leads back to IDLE.
 */
typedef enum StreamState
{
	STREAM_IDLE,
	STREAM_UNARMED,
	STREAM_ARMED,
	STREAM_DECLINED,			/* the ring could not be armed */
} StreamState;

/* Only the WAL receiver uses this. */
static struct
{
	StreamState state;
	int			fd;				/* of the segment being received, or -1 */
	TimeLineID	tli;
	XLogRecPtr	written;		/* to the segment */
	uint32		staged;			/* the bytes after the last frame that await
								 * the next */
	bool		bypassed;		/* some WAL is in the segment alone */
	bool		put_off;		/* a frame waits until a flush is reported */
	int64		settle_ns;		/* when to drain, or 0 if the last frame was
								 * all confirmed */
}			stream = {.fd = -1};

static void
sync_segment(void)
{
	if (stream.fd >= 0 && !WALSPEED_FAULT(NO_DRAIN_FLUSH))
		issue_xlog_fsync(stream.fd, (stream.written - 1) / wal_segment_size, stream.tli);
}

/*
 * Makes all that was written durable in pg_wal, and frees the ring. Earlier
 * segments were synced when they were closed. Frames of early WAL go too: none
 * of it has been reported, and it is framed again before it can be.
 */
static void
drain(void)
{
	WalspeedRingCursor drained;
	WalspeedRingCursor durable;

	Assert(stream.state == STREAM_ARMED);
	walspeed_flights_collect(true);
	(void) walspeed_ring_store_cursors(&drained, &durable);
	if (drained.lsn < stream.written || drained.position < durable.position)
	{
		sync_segment();
		walspeed_ring_store_forget(stream.written);
	}
	stream.staged = 0;
	stream.bypassed = false;
	stream.settle_ns = 0;
}

static XLogRecPtr
staged_end(void)
{
	return walspeed_flights_end().lsn + stream.staged;
}

/* How much more the next frame can take. */
static Size
room(void)
{
	return walspeed_ring_max_payload(&walspeed_ring->header) - stream.staged;
}

/* Sends what is staged on its way to the ring. Returns false if the ring is full. */
static bool
write_frame(void)
{
	const WalspeedRingHeader *header = &walspeed_ring->header;
	WalspeedRingCursor drained;
	WalspeedRingCursor durable;
	WalspeedRingCursor end;

	(void) walspeed_ring_store_cursors(&drained, &durable);
	end = walspeed_ring_after(header, walspeed_flights_end(), stream.staged);
	if (!walspeed_ring_has_room(header, drained, end))
		return false;

	walspeed_flights_begin(stream.staged, stream.written);
	stream.settle_ns = end.lsn > stream.written ? walspeed_now_ns() + SETTLE_NS : 0;
	stream.staged = 0;
	return true;
}

/*
 * Gathers WAL for the next frame. More than a frame's worth is not worth
 * writing to a disk twice, so it bypasses the ring, and the next flush syncs
 * the segment.
 */
static void
stage(const char *wal, Size size)
{
	while (size > 0 && !stream.bypassed)
	{
		Size		piece = Min(size, room());

		memcpy(walspeed_ring_store_payload() + stream.staged, wal, piece);
		stream.staged += piece;
		wal += piece;
		size -= piece;
		if (size > 0)
			stream.bypassed = walspeed_medium == WALSPEED_MEDIUM_BLOCK || !write_frame();
	}
}

static void
receiver_wrote(int fd, const char *wal, Size size, XLogRecPtr at, TimeLineID tli)
{
	if (stream.state == STREAM_ARMED && (at != stream.written || tli != stream.tli))
		elog(PANIC, "WAL received at %X/%X does not follow that at %X/%X",
			 LSN_FORMAT_ARGS(at), LSN_FORMAT_ARGS(stream.written));

	if (stream.state == STREAM_IDLE)
		stream.state = STREAM_UNARMED;
	stream.fd = fd;
	stream.tli = tli;
	stream.written = at + size;
	if (stream.state == STREAM_ARMED && !stream.bypassed && staged_end() < stream.written)
		stage(wal + (staged_end() - at), stream.written - staged_end());

	/*
	 * Start write-back, but do not wait for it: that would consume an error
	 * that the fsync must report.
	 */
	if (stream.state == STREAM_ARMED && enableFsync && at / WRITE_BEHIND_BYTES != stream.written / WRITE_BEHIND_BYTES)
		(void) sync_file_range(fd, 0, (stream.written - stream.written % WRITE_BEHIND_BYTES - 1) % wal_segment_size + 1,
							   SYNC_FILE_RANGE_WRITE);
}

/*
 * Adds as much of the early WAL as the next frame can take. A frame's end may
 * come to be reported, so it must end a record or a page.
 */
static void
stage_early(const char *early, Size size)
{
	XLogRecPtr	from = staged_end();
	XLogRecPtr	upto = stream.written + size;

	Assert(from >= stream.written);
	if (upto > from + room())
		upto = walspeed_round_down(from + room(), XLOG_BLCKSZ);
	if (upto <= from)
		return;
	Assert(walspeed_ring->header.flags & WALSPEED_RING_EARLY);
	memcpy(walspeed_ring_store_payload() + stream.staged, early + (from - stream.written), upto - from);
	stream.staged += upto - from;
	if (WALSPEED_FAULT(EARLY_IN_PG_WAL) && pg_pwrite(stream.fd, early, size, stream.written % wal_segment_size) > 0)
		sync_segment();
}

/* The ring holds only what comes after its arming. */
static void
arm(uint32 flags)
{
	const char *obstacle;

	sync_segment();
	obstacle = walspeed_ring_store_arm(stream.written, stream.tli, WALSPEED_RING_STANDBY | flags);
	stream.state = obstacle == NULL ? STREAM_ARMED : STREAM_DECLINED;
	if (obstacle != NULL)
		ereport(WARNING,
				errmsg("walspeed: the ring is not in use: %s", obstacle),
				errdetail("The WAL receiver syncs its segments until it next connects."));
}

/*
 * The ring takes the format for early WAL only when some comes, since earlier
 * releases cannot read that.
 */
static void
arm_if_due(XLogRecPtr reached, bool early)
{
	if (stream.state == STREAM_ARMED && early && !(walspeed_ring->header.flags & WALSPEED_RING_EARLY))
	{
		drain();
		walspeed_ring_store_disarm();
		stream.state = STREAM_UNARMED;
	}

	/*
	 * Until redo begins, the startup process would take the fence for a
	 * broken slot.
	 */
	if (stream.state == STREAM_UNARMED && (stream.written > reached || (early && stream.written == reached)) &&
		stream.fd >= 0 && GetXLogReplayRecPtr(NULL) != InvalidXLogRecPtr)
		arm(early ? WALSPEED_RING_EARLY : 0);
}

/* Rule 3: only WAL that is both durable and confirmed counts as flushed. */
static XLogRecPtr
flushed(void)
{
	WalspeedRingCursor drained;
	WalspeedRingCursor durable;

	(void) walspeed_ring_store_cursors(&drained, &durable);
	return WALSPEED_FAULT(EARLY_REPORTED) ? durable.lsn : Min(durable.lsn, stream.written);
}

static long
receiver_due_ms(void)
{
	if (stream.state != STREAM_ARMED)
		return LONG_MAX;
	if (stream.put_off)
		return 0;
	if (stream.settle_ns == 0 || staged_end() > stream.written || WALSPEED_INJECTED("receiver-stays-unsettled"))
		return LONG_MAX;
	return Max(stream.settle_ns - walspeed_now_ns() + NS_PER_MS - 1, 0) / NS_PER_MS;
}

static XLogRecPtr
receiver_flush(XLogRecPtr reached, const char *early, Size size)
{
	arm_if_due(reached, size > 0);
	if (stream.state != STREAM_ARMED)
		return InvalidXLogRecPtr;

	walspeed_flights_collect(false);
	if (stream.bypassed)
		drain();

	/* Commits that can be acknowledged now must not wait for the next frame. */
	stream.put_off = size > 0 && flushed() > reached && !walspeed_flights_overlap();
	if (stream.put_off)
		return flushed();

	for (stage_early(early, size); stream.staged > 0 && walspeed_flights_admit(stream.staged); stage_early(early, size))
		if (!write_frame())
			drain();
	if (receiver_due_ms() == 0)
		drain();
	return flushed();
}

static bool
receiver_has_declined(void)
{
	return stream.state == STREAM_DECLINED;
}

/* The file may then be archived, so it must be durable by itself. */
static void
receiver_closing(void)
{
	if (stream.state == STREAM_ARMED)
		drain();
	stream.fd = -1;
}

static void
receiver_stopping(void)
{
	receiver_closing();
	if (stream.state == STREAM_ARMED)
		walspeed_ring_store_disarm();
	stream.state = STREAM_IDLE;
}

const WalspeedReceiver walspeed_ring_receiver = {
	.wrote = receiver_wrote,
	.flush = receiver_flush,
	.due_ms = receiver_due_ms,
	.has_declined = receiver_has_declined,
	.event_fd = walspeed_flights_event_fd,
	.closing = receiver_closing,
	.stopping = receiver_stopping,
};
