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
#include "walspeed/commit/ring/store.h"
#include "walspeed/core/faults.h"
#include "walspeed/seams.h"

/* Write-back is started this often, to leave little for the fsync at a segment's end. */
#define WRITE_BEHIND_BYTES (1024 * 1024)

/*
 * A stream's first write leads from IDLE to UNARMED, and a flush from there to
 * ARMED or DECLINED. Its end leads back to IDLE.
 */
typedef enum StreamState
{
	STREAM_IDLE,				/* always, under any other engine */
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
 * Makes what is staged durable in the ring. Returns false if the ring is full.
 */
static bool
write_frame(void)
{
	const WalspeedRingHeader *header = &walspeed_ring->header;
	WalspeedRingCursor drained;
	WalspeedRingCursor at;
	WalspeedRingCursor end;

	if (stream.staged == 0)
		return true;
	(void) walspeed_ring_store_cursors(&drained, &at);
	end = walspeed_ring_after(header, at, stream.staged);
	if (!walspeed_ring_has_room(header, drained, end))
		return false;

	Assert(end.lsn == stream.written);
	walspeed_ring_store_write(at, stream.staged, at.lsn);
	stream.staged = 0;
	SpinLockAcquire(&walspeed_ring->mutex);
	walspeed_ring->durable = end;
	SpinLockRelease(&walspeed_ring->mutex);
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

/*
 * The WAL receiver calls this after each write to a segment. We keep "fd"
 * until walspeed_receiver_closing().
 */
void
walspeed_receiver_wrote(int fd, const char *wal, Size size, XLogRecPtr at, TimeLineID tli)
{
	if (walspeed_ring == NULL)
		return;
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

/*
 * The WAL receiver calls this before it reports a flush to the primary. True
 * means that all that it wrote is durable, in the ring or in the segment.
 * False means that we did nothing, and it must sync the segment itself.
 */
bool
walspeed_receiver_flush(void)
{
	/*
	 * Until redo begins, the startup process would take the fence for a
	 * broken slot.
	 */
	if (stream.state == STREAM_IDLE || stream.state == STREAM_DECLINED ||
		(stream.state == STREAM_UNARMED && GetXLogReplayRecPtr(NULL) == InvalidXLogRecPtr))
		return false;

	if (stream.state == STREAM_UNARMED)
	{
		const char *obstacle;

		/* The ring holds only what comes after its arming. */
		sync_segment();
		obstacle = walspeed_ring_store_arm(stream.written, stream.tli, WALSPEED_RING_STANDBY);
		stream.state = obstacle == NULL ? STREAM_ARMED : STREAM_DECLINED;
		if (obstacle != NULL)
			ereport(WARNING,
					errmsg("walspeed: the ring is not in use: %s", obstacle),
					errdetail("The WAL receiver syncs its segments until it next connects."));
	}
	else if (stream.bypassed || !write_frame())
		drain();
	return true;
}

/*
 * The WAL receiver calls this before it closes a segment. The file may then be
 * archived, so it must be durable by itself.
 */
void
walspeed_receiver_closing(void)
{
	if (stream.state == STREAM_ARMED)
		drain();
	stream.fd = -1;
}

/* The WAL receiver calls this when a stream ends, and as it exits. */
void
walspeed_receiver_stopping(void)
{
	walspeed_receiver_closing();
	if (stream.state == STREAM_ARMED)
		walspeed_ring_store_disarm();
	stream.state = STREAM_IDLE;
}
