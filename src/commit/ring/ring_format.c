/*-------------------------------------------------------------------------
 *
 * ring_format.c
 *	  Positions and checksums in a ring file. Pure arithmetic.
 *
 *-------------------------------------------------------------------------
 */
#include "c.h"

#include "walspeed/commit/ring/ring_format.h"

#define MIN_UNIT 64
#define MIN_SEGMENT_SIZE (1024 * 1024)
#define MAX_SEGMENT_SIZE (1024 * 1024 * 1024)

WalspeedRingCursor
walspeed_ring_after(const WalspeedRingHeader *header, WalspeedRingCursor at, uint32 length)
{
	uint64		capacity = walspeed_ring_capacity(header);
	uint64		position = at.position + walspeed_ring_frame_size(header, length);
	uint64		left = capacity - position % capacity;

	at.position = left < WALSPEED_RING_MAX_FRAME ? position + left : position;
	at.lsn += length;
	return at;
}

bool
walspeed_ring_has_room(const WalspeedRingHeader *header, WalspeedRingCursor drained, WalspeedRingCursor end)
{
	return end.position - drained.position <= walspeed_ring_capacity(header);
}

static pg_crc32c
header_crc(const WalspeedRingHeader *header)
{
	Size		start = offsetof(WalspeedRingHeader, sequence);
	pg_crc32c	crc;

	INIT_CRC32C(crc);
	COMP_CRC32C(crc, (const char *) header + start, sizeof(*header) - start);
	FIN_CRC32C(crc);
	return crc;
}

/* A release that knows only version 1 would replay unconfirmed WAL, and must refuse the ring. */
static uint32
version_for(const WalspeedRingHeader *header)
{
	return header->flags & WALSPEED_RING_EARLY ? 2 : 1;
}

void
walspeed_ring_seal_header(WalspeedRingHeader *header)
{
	header->magic = WALSPEED_RING_MAGIC;
	header->version = version_for(header);
	header->crc = header_crc(header);
}

static bool
is_power_of_two_between(uint32 value, uint32 least, uint32 most)
{
	return value >= least && value <= most && (value & (value - 1)) == 0;
}

/* Checks all that arithmetic on the fields relies on. */
bool
walspeed_ring_header_is_valid(const WalspeedRingHeader *header)
{
	return header->magic == WALSPEED_RING_MAGIC && header->version == version_for(header) &&
		EQ_CRC32C(header->crc, header_crc(header)) &&
		(header->state == WALSPEED_RING_IDLE || header->state == WALSPEED_RING_ARMED) &&
		(!(header->flags & WALSPEED_RING_EARLY) || (header->flags & WALSPEED_RING_STANDBY)) &&
		is_power_of_two_between(header->unit, MIN_UNIT, WALSPEED_RING_SLOT_BYTES) &&
		is_power_of_two_between(header->segment_size, MIN_SEGMENT_SIZE, MAX_SEGMENT_SIZE) &&
		header->size >= WALSPEED_RING_MIN_SIZE && header->size <= PG_INT64_MAX &&
		header->size % WALSPEED_RING_SLOT_BYTES == 0 &&
		header->drained.position % header->unit == 0 && header->drained.position <= PG_INT64_MAX &&
		walspeed_ring_offset(header, header->drained.position) + WALSPEED_RING_MAX_FRAME <= header->size &&
		header->anchor_lsn <= header->drained.lsn &&
		header->owner.path[WALSPEED_RING_PATH_BYTES - 1] == '\0';
}

/* The token keeps out frames of an earlier arming; the position, those of an earlier lap. */
static pg_crc32c
frame_crc(const WalspeedRingHeader *header, const WalspeedRingFrame *frame)
{
	Size		start = offsetof(WalspeedRingFrame, length);
	pg_crc32c	crc;

	INIT_CRC32C(crc);
	COMP_CRC32C(crc, &header->token, sizeof(header->token));
	COMP_CRC32C(crc, (const char *) frame + start, sizeof(*frame) - start + frame->length + walspeed_ring_trailer_size(header));
	FIN_CRC32C(crc);
	return crc;
}

uint32
walspeed_ring_seal_frame(const WalspeedRingHeader *header, WalspeedRingFrame *frame, XLogRecPtr confirmed)
{
	uint32		used = sizeof(*frame) + frame->length;
	uint32		size = walspeed_ring_frame_size(header, frame->length);

	memset((char *) frame + used, 0, size - used);
	memcpy((char *) frame + used, &confirmed, walspeed_ring_trailer_size(header));
	frame->crc = frame_crc(header, frame);
	return size;
}

bool
walspeed_ring_frame_is_plausible(const WalspeedRingHeader *header, const WalspeedRingFrame *frame, uint64 position)
{
	return frame->at.position == position && frame->length > 0 && frame->length <= walspeed_ring_max_payload(header);
}

bool
walspeed_ring_frame_is_intact(const WalspeedRingHeader *header, const WalspeedRingFrame *frame)
{
	return EQ_CRC32C(frame->crc, frame_crc(header, frame));
}

XLogRecPtr
walspeed_ring_frame_confirmed(const WalspeedRingHeader *header, const WalspeedRingFrame *frame)
{
	XLogRecPtr	confirmed = frame->at.lsn + frame->length;

	memcpy(&confirmed, (const char *) (frame + 1) + frame->length, walspeed_ring_trailer_size(header));
	return confirmed;
}
