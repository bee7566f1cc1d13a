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
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>

#include "access/xlog.h"
#include "access/xlogrecovery.h"
#include "miscadmin.h"
#include "walspeed/commit/medium.h"
#include "walspeed/commit/ring/flights.h"
#include "walspeed/commit/ring/receiver.h"
#include "walspeed/commit/ring/store.h"
#include "walspeed/core/faults.h"

/* Write-back is started this often, to leave little for the fsync at a segment's end. */
#define WRITE_BEHIND_BYTES (1024 * 1024)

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
	uint32		staged;			/* the bytes before "written" that await a
								 * frame */
	bool		bypassed;		/* or some are in the segment alone */
}			stream = {.fd = -1};

static void
sync_segment(void)
{
	if (stream.fd >= 0 && !WALSPEED_FAULT(NO_DRAIN_FLUSH))
		issue_xlog_fsync(stream.fd, (stream.written - 1) / wal_segment_size, stream.tli);
}

/*
 * Makes all that was received durable in pg_wal, and frees the ring. Earlier
 * segments were synced when they were closed.
 */
static void
drain(void)
{
	WalspeedRingCursor drained;
	WalspeedRingCursor durable;

	Assert(stream.state == STREAM_ARMED);
	walspeed_flights_collect(true);
	(void) walspeed_ring_store_cursors(&drained, &durable);
	if (drained.lsn == stream.written)
		return;
	sync_segment();
	durable.lsn = stream.written;
	walspeed_ring_store_release(durable, stream.written);
	stream.staged = 0;
	stream.bypassed = false;
}

/*
 * Sends what is staged on its way to the ring, unless it must wait for earlier
 * frames. Returns false if the ring is full.
 */
static bool
write_frame(void)
{
	const WalspeedRingHeader *header = &walspeed_ring->header;
	WalspeedRingCursor drained;
	WalspeedRingCursor durable;
	WalspeedRingCursor end;

	if (stream.staged == 0 || !walspeed_flights_admit(stream.staged))
		return true;
	(void) walspeed_ring_store_cursors(&drained, &durable);
	end = walspeed_ring_after(header, walspeed_flights_end(), stream.staged);
	if (!walspeed_ring_has_room(header, drained, end))
		return false;

	Assert(end.lsn == stream.written);
	walspeed_flights_begin(stream.staged);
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
		Size		piece = Min(size, WALSPEED_RING_MAX_PAYLOAD - stream.staged);

		memcpy(walspeed_ring_store_payload() + stream.staged, wal, piece);
		stream.staged += piece;
		stream.written += piece;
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
	if (stream.state == STREAM_ARMED)
		stage(wal, size);
	stream.written = at + size;

	/*
	 * Start write-back, but do not wait for it: that would consume an error
	 * that the fsync must report.
	 */
	if (stream.state == STREAM_ARMED && enableFsync && at / WRITE_BEHIND_BYTES != stream.written / WRITE_BEHIND_BYTES)
		(void) sync_file_range(fd, 0, (stream.written - stream.written % WRITE_BEHIND_BYTES - 1) % wal_segment_size + 1,
							   SYNC_FILE_RANGE_WRITE);
}

/* The ring holds only what comes after its arming. */
static void
arm(void)
{
	const char *obstacle;

	sync_segment();
	obstacle = walspeed_ring_store_arm(stream.written, stream.tli, WALSPEED_RING_STANDBY);
	stream.state = obstacle == NULL ? STREAM_ARMED : STREAM_DECLINED;
	if (obstacle != NULL)
		ereport(WARNING,
				errmsg("walspeed: the ring is not in use: %s", obstacle),
				errdetail("The WAL receiver syncs its segments until it next connects."));
}

static XLogRecPtr
receiver_flush(XLogRecPtr reached)
{
	WalspeedRingCursor drained;
	WalspeedRingCursor durable;

	/*
	 * Until redo begins, the startup process would take the fence for a
	 * broken slot.
	 */
	if (stream.state == STREAM_UNARMED && stream.written > reached && stream.fd >= 0 &&
		GetXLogReplayRecPtr(NULL) != InvalidXLogRecPtr)
		arm();
	if (stream.state != STREAM_ARMED)
		return InvalidXLogRecPtr;

	walspeed_flights_collect(false);
	if (stream.bypassed || !write_frame())
		drain();
	(void) walspeed_ring_store_cursors(&drained, &durable);
	return durable.lsn;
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
	.event_fd = walspeed_flights_event_fd,
	.closing = receiver_closing,
	.stopping = receiver_stopping,
};
