/*-------------------------------------------------------------------------
 *
 * reader.c
 *	  Reads WAL back out of a ring's frames.
 *
 * It reads with system calls on any medium, so that a bad block is an error and
 * not a signal, and it allocates no memory, for the sake of critical sections.
 *
 *-------------------------------------------------------------------------
 */
#include "c.h"

#include <unistd.h>

#include "walspeed/commit/ring/reader.h"
#include "walspeed/os/file.h"

#define BUFFER_BYTES (2 * WALSPEED_RING_MAX_FRAME)

static pg_attribute_aligned(WALSPEED_RING_SLOT_BYTES)
char		frames[BUFFER_BYTES];

/* Returns the bytes at "position", or NULL with errno set. They lie within one lap. */
static const char *
fetch(WalspeedRingReader *reader, uint64 position, Size size)
{
	if (position < reader->buffered_from || position + size > reader->buffered_upto)
	{
		uint64		offset = walspeed_ring_offset(reader->header, position);
		Size		wanted = Min(Min(BUFFER_BYTES, reader->limit - position), reader->header->size - offset);

		/* A bad block matters only if it holds what is needed. */
		reader->buffered_upto = 0;
		if (!walspeed_read_all(reader->fd, frames, wanted, offset))
		{
			wanted = size;
			if (!walspeed_read_all(reader->fd, frames, wanted, offset))
				return NULL;
		}
		reader->buffered_from = position;
		reader->buffered_upto = position + wanted;
	}
	return frames + (position - reader->buffered_from);
}

WalspeedRingRead
walspeed_ring_read_frame(WalspeedRingReader *reader, uint64 position, const WalspeedRingFrame **frame)
{
	const WalspeedRingHeader *header = reader->header;
	uint32		size;

	if (position + header->unit > reader->limit ||
		walspeed_ring_offset(header, position) + WALSPEED_RING_MAX_FRAME > header->size)
		return WALSPEED_RING_READ_NO_FRAME;
	if ((*frame = (const WalspeedRingFrame *) fetch(reader, position, header->unit)) == NULL)
		return WALSPEED_RING_READ_FAILED;
	if (!walspeed_ring_frame_is_plausible(header, *frame, position))
		return WALSPEED_RING_READ_NO_FRAME;

	size = walspeed_ring_frame_size(header, (*frame)->length);
	if (position + size > reader->limit)
		return WALSPEED_RING_READ_NO_FRAME;
	if ((*frame = (const WalspeedRingFrame *) fetch(reader, position, size)) == NULL)
		return WALSPEED_RING_READ_FAILED;

	/*
	 * It may have been read again, and failing storage need not give the same
	 * bytes twice.
	 */
	if (!walspeed_ring_frame_is_plausible(header, *frame, position) ||
		walspeed_ring_frame_size(header, (*frame)->length) != size ||
		!walspeed_ring_frame_is_intact(header, *frame))
		return WALSPEED_RING_READ_NO_FRAME;
	return WALSPEED_RING_READ_OK;
}

WalspeedRingRead
walspeed_ring_gather(WalspeedRingReader *reader, WalspeedRingCursor *cursor, const char **wal)
{
	static char gathered[BUFFER_BYTES + XLOG_BLCKSZ];
	WalspeedRingRead result = WALSPEED_RING_READ_OK;
	Size		used = 0;

	while (cursor->position < reader->limit)
	{
		const WalspeedRingFrame *frame;

		result = walspeed_ring_read_frame(reader, cursor->position, &frame);
		if (result == WALSPEED_RING_READ_OK && frame->at.lsn != cursor->lsn)
			result = WALSPEED_RING_READ_NO_FRAME;
		if (result != WALSPEED_RING_READ_OK || used + frame->length > BUFFER_BYTES)
			break;
		memcpy(gathered + used, frame + 1, frame->length);
		used += frame->length;
		reader->confirmed = Max(reader->confirmed, walspeed_ring_frame_confirmed(reader->header, frame));
		*cursor = walspeed_ring_after(reader->header, *cursor, frame->length);
	}
	memset(gathered + used, 0, XLOG_BLCKSZ);
	*wal = gathered;
	return result;
}
