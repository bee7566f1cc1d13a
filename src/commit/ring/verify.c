/*-------------------------------------------------------------------------
 *
 * verify.c
 *	  Decides whether a ring may be drained, and how far it reaches.
 *
 * The token shows that the ring and the data directory once belonged together.
 * What is left to show is that neither is an older copy, and that the frames end
 * where a crash ended them and not at damage.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "access/xlog_internal.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/ring/reader.h"
#include "walspeed/commit/ring/verify.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/record_crc.h"
#include "walspeed/os/file.h"

/* A frame starts in any stretch of this length that lies among frames, even at a lap's end. */
#define PROBE_BYTES (2 * WALSPEED_RING_MAX_FRAME)

/* Is all that the ring says it has drained in this pg_wal? */
static bool
check_not_ahead(const WalspeedRingFile *ring, const ControlFileData *control, WalspeedRingProblem *problem)
{
	const WalspeedRingHeader *header = &ring->header;
	pg_crc32c	crc;

	/* Recovery does not need it, and its segment may have been recycled. */
	if (header->anchor_lsn <= control->checkPointCopy.redo)
		return true;

	if (walspeed_ring_read_anchor(header, &crc))
	{
		if (EQ_CRC32C(crc, header->anchor_crc))
			return true;
	}
	else if (errno != ENOENT && errno != ENODATA)
		return walspeed_ring_fail(problem, WALSPEED_RING_IO_ERROR, "could not read WAL at %X/%X in \"%s\": %m",
								  LSN_FORMAT_ARGS(header->anchor_lsn), XLOGDIR);
	return walspeed_ring_fail(problem, WALSPEED_RING_STALE,
							  "ring \"%s\" is newer than the data directory: the WAL that it drained up to %X/%X is not in \"%s\"",
							  ring->path, LSN_FORMAT_ARGS(header->drained.lsn), XLOGDIR);
}

/*
 * Has the data directory run on without this ring? A primary drains its ring
 * before it notes a checkpoint, so that cannot lie past what is drained. And a
 * standby's ring is disarmed before it becomes a primary.
 */
static bool
check_no_later_checkpoint(const WalspeedRingFile *ring, const ControlFileData *control,
						  WalspeedRingProblem *problem)
{
	if (ring->header.flags & WALSPEED_RING_STANDBY ?
		control->state != DB_SHUTDOWNED && control->state != DB_IN_PRODUCTION :
		control->checkPoint < ring->header.drained.lsn)
		return true;
	return walspeed_ring_fail(problem, WALSPEED_RING_STALE,
							  "ring \"%s\" is stale: the checkpoint at %X/%X was written without it, perhaps by pg_resetwal",
							  ring->path, LSN_FORMAT_ARGS(control->checkPoint));
}

/* Reads a page of pg_wal, and returns whether it was written for that place. */
static bool
read_own_page(const WalspeedRingHeader *header, XLogRecPtr address, PGAlignedXLogBlock *page)
{
	const XLogPageHeaderData *stamp = (const XLogPageHeaderData *) page->data;
	char		path[MAXPGPATH];
	int			fd;

	XLogFilePath(path, header->tli, address / header->segment_size, header->segment_size);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	return fd >= 0 &&
		walspeed_close_after(fd, walspeed_read_all(fd, page->data, XLOG_BLCKSZ, address % header->segment_size)) &&
		stamp->xlp_magic == XLOG_PAGE_MAGIC && stamp->xlp_pageaddr == address && stamp->xlp_tli == header->tli;
}

/* On a primary, WAL reaches pg_wal only through the ring, so none can lie past its end. */
static bool
wal_continues_past(const WalspeedRingHeader *header, XLogRecPtr end)
{
	PGAlignedXLogBlock page;
	uint32		offset = end % XLOG_BLCKSZ;
	const XLogRecord *record = (const XLogRecord *) (page.data + offset);

	if (read_own_page(header, walspeed_round_up(end, XLOG_BLCKSZ), &page))
		return true;
	return offset > 0 && offset % MAXIMUM_ALIGNOF == 0 && offset + SizeOfXLogRecord <= XLOG_BLCKSZ &&
		read_own_page(header, end - offset, &page) &&
		record->xl_prev < end && record->xl_prev >= end - end % header->segment_size &&
		record->xl_tot_len >= SizeOfXLogRecord && record->xl_tot_len <= XLOG_BLCKSZ - offset &&
		EQ_CRC32C(walspeed_record_crc(record), record->xl_crc);
}

/* Is there a frame in this stretch that was begun after WAL past "end" had become durable? */
static bool
find_witness(WalspeedRingReader *reader, uint64 from, uint64 size, XLogRecPtr end)
{
	for (uint64 position = from; position < Min(from + size, reader->limit); position += reader->header->unit)
	{
		const WalspeedRingFrame *frame;

		if (walspeed_ring_read_frame(reader, position, &frame) == WALSPEED_RING_READ_OK && frame->durable > end)
			return true;
	}
	return false;
}

/*
 * Tells damage from a write that a crash tore. Intact frames may lie past a
 * torn one, having been in flight with it, but none of them can know it to be
 * durable. One that does proves that acknowledged WAL is lost. Ever sparser
 * probes look past a longer stretch of damage.
 */
static bool
was_durable_past(WalspeedRingReader *reader, WalspeedRingCursor end)
{
	uint64		distance = (WALSPEED_RING_MAX_IN_FLIGHT + 2) * WALSPEED_RING_MAX_FRAME;

	if (reader->header->known_end > end.lsn || find_witness(reader, end.position, distance, end.lsn))
		return true;
	for (; end.position + distance < reader->limit; distance = TYPEALIGN(PROBE_BYTES, distance + distance / 2))
		if (find_witness(reader, end.position + distance, PROBE_BYTES, end.lsn))
			return true;
	return false;
}

/*
 * A confirmation reaches the ring only with the next frame, but replay does not
 * wait for that. Data pages may then need more WAL than the frames vouch for.
 */
static XLogRecPtr
replayed_upto(const WalspeedRingHeader *header, const ControlFileData *control)
{
	return control->minRecoveryPointTLI == header->tli && !WALSPEED_FAULT(TAIL_HOLDS_REPLAYED) ?
		control->minRecoveryPoint : InvalidXLogRecPtr;
}

/* Advances the extent over the unbroken run of frames, and checks why that stops. */
static bool
find_end(const WalspeedRingFile *ring, const ControlFileData *control, WalspeedRingExtent *extent,
		 WalspeedRingProblem *problem)
{
	const WalspeedRingHeader *header = &ring->header;
	WalspeedRingCursor *end = &extent->end;
	WalspeedRingReader reader = {ring->fd, header, end->position + walspeed_ring_capacity(header)};
	off_t		size = lseek(ring->fd, 0, SEEK_END);
	WalspeedRingRead result;
	const char *wal;

	do
		result = walspeed_ring_gather(&reader, end, &wal);
	while (result == WALSPEED_RING_READ_OK && end->position < reader.limit);

	extent->confirmed = Max(header->drained.lsn, Max(reader.confirmed, replayed_upto(header, control)));
	if (extent->confirmed > end->lsn || WALSPEED_FAULT(TAIL_REPLAYED))
		extent->confirmed = end->lsn;
	if (extent->confirmed / header->segment_size != end->lsn / header->segment_size)
	{
		XLogRecPtr	confirmed = extent->confirmed;

		*extent = (WalspeedRingExtent)
		{
			header->drained, header->drained.lsn
		};
		return walspeed_ring_fail(problem, WALSPEED_RING_DAMAGED,
								  "ring \"%s\" is corrupt: its unconfirmed WAL after %X/%X does not end within that segment",
								  ring->path, LSN_FORMAT_ARGS(confirmed));
	}

	if (size >= 0 && size < header->size)
		return walspeed_ring_fail(problem, WALSPEED_RING_DAMAGED,
								  "ring \"%s\" is truncated: it has %" PRIu64 " of %" PRIu64 " bytes",
								  ring->path, (uint64) size, header->size);
	if (result == WALSPEED_RING_READ_FAILED)
		return walspeed_ring_fail(problem, WALSPEED_RING_DAMAGED,
								  "could not read ring \"%s\" at offset %" PRIu64 ", for WAL at %X/%X: %m",
								  ring->path, walspeed_ring_offset(header, end->position), LSN_FORMAT_ARGS(end->lsn));
	if (was_durable_past(&reader, *end))
		return walspeed_ring_fail(problem, WALSPEED_RING_DAMAGED,
								  "ring \"%s\" is corrupt at offset %" PRIu64 ": WAL after %X/%X was durable, and cannot be read",
								  ring->path, walspeed_ring_offset(header, end->position), LSN_FORMAT_ARGS(end->lsn));
	return true;
}

bool
walspeed_ring_verify(const WalspeedRingFile *ring, const ControlFileData *control,
					 WalspeedRingExtent *extent, WalspeedRingProblem *problem)
{
	const WalspeedRingHeader *header = &ring->header;
	const WalspeedRingCursor *end = &extent->end;

	*extent = (WalspeedRingExtent)
	{
		header->drained, header->drained.lsn
	};
	if (header->system_identifier != control->system_identifier || header->segment_size != control->xlog_seg_size)
		return walspeed_ring_fail(problem, WALSPEED_RING_FOREIGN,
								  "ring \"%s\" is another cluster's: its system identifier or segment size is not this one's",
								  ring->path);
	if (!check_no_later_checkpoint(ring, control, problem) || !check_not_ahead(ring, control, problem) ||
		!find_end(ring, control, extent, problem))
		return false;
	if (!(header->flags & WALSPEED_RING_STANDBY) && wal_continues_past(header, end->lsn))
		return walspeed_ring_fail(problem, WALSPEED_RING_STALE,
								  "ring \"%s\" is stale: it ends at %X/%X, and \"%s\" holds later WAL",
								  ring->path, LSN_FORMAT_ARGS(end->lsn), XLOGDIR);
	return true;
}
