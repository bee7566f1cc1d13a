/*-------------------------------------------------------------------------
 *
 * ring_format.h
 *	  The layout of a ring file. docs/internals/ring-format.md has it too.
 *
 * Every later release must read this. Change nothing without a new version.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RING_FORMAT_H
#define WALSPEED_RING_FORMAT_H

#include "access/xlogdefs.h"
#include "port/pg_crc32c.h"

#define WALSPEED_RING_MAGIC UINT64CONST(0x474E495244505357) /* "WSPDRING" */

/* The latest. Only a ring with WALSPEED_RING_EARLY has it, and the rest have 1. */
#define WALSPEED_RING_VERSION 2

/* Two copies of the header, then the frames. */
#define WALSPEED_RING_SLOTS 2
#define WALSPEED_RING_SLOT_BYTES 8192
#define WALSPEED_RING_DATA_START (WALSPEED_RING_SLOTS * WALSPEED_RING_SLOT_BYTES)

#define WALSPEED_RING_MIN_SIZE (16 * 1024 * 1024)
#define WALSPEED_RING_MAX_FRAME (256 * 1024)
#define WALSPEED_RING_MAX_PAYLOAD (WALSPEED_RING_MAX_FRAME - sizeof(WalspeedRingFrame))
#define WALSPEED_RING_MAX_IN_FLIGHT 16
#define WALSPEED_RING_ANCHOR_BYTES 256
#define WALSPEED_RING_PATH_BYTES 1024

/* Whether the data directory that the header names depends on this ring. */
typedef enum WalspeedRingState
{
	WALSPEED_RING_IDLE = 1,		/* no */
	WALSPEED_RING_ARMED = 2,	/* yes, and it has a fence with this token */
} WalspeedRingState;

#define WALSPEED_RING_STANDBY 0x1	/* a WAL receiver's, which writes the
									 * segments too */
#define WALSPEED_RING_ARCHIVING 0x2 /* finished segments are to be marked
									 * ready */
#define WALSPEED_RING_EARLY 0x4 /* a standby's, whose frames may hold WAL that
								 * the primary has not confirmed */

/*
 * Random, and new each time that a ring is armed. The fence has a copy, which
 * ties the data directory to this ring, and each frame's checksum covers it.
 */
typedef struct WalspeedRingToken
{
	uint8		bytes[16];
} WalspeedRingToken;

/* A place between two frames. */
typedef struct WalspeedRingCursor
{
	uint64		position;		/* counts up from zero, through all laps */
	XLogRecPtr	lsn;
} WalspeedRingCursor;

/* Tells a data directory from its copies, which share its system identifier. */
typedef struct WalspeedRingOwner
{
	uint64		inode;
	uint64		birth_ns;		/* 0 if the file system does not say */
	char		path[WALSPEED_RING_PATH_BYTES];
} WalspeedRingOwner;

/*
 * The "anchor" is a checksum of some WAL that has been drained. If pg_wal does
 * not match it, the data directory is an older copy, which lacks WAL that the
 * ring no longer has.
 */
typedef struct WalspeedRingHeader
{
	uint64		magic;
	uint32		version;
	pg_crc32c	crc;			/* of all that follows it */
	uint64		sequence;		/* the valid slot with the higher one counts */
	uint64		size;			/* of the file */
	uint64		system_identifier;
	uint32		segment_size;
	uint32		unit;			/* frames start at multiples of this */
	uint32		state;
	uint32		flags;
	WalspeedRingToken token;
	TimeLineID	tli;
	pg_crc32c	anchor_crc;		/* of the WAL just before anchor_lsn */
	XLogRecPtr	anchor_lsn;
	WalspeedRingCursor drained; /* earlier WAL is durable in pg_wal */
	XLogRecPtr	known_end;		/* the frames reach at least this far */
	WalspeedRingOwner owner;
} WalspeedRingHeader;

/*
 * The payload follows: WAL exactly as it lies in its segments. In version 2,
 * the position that the primary had confirmed follows that, unaligned.
 */
typedef struct WalspeedRingFrame
{
	pg_crc32c	crc;			/* of the token and all that follows */
	uint32		length;			/* of the payload */
	WalspeedRingCursor at;
	XLogRecPtr	durable;		/* what was durable before this frame was
								 * begun */
} WalspeedRingFrame;

StaticAssertDecl(sizeof(WalspeedRingHeader) == 1152, "the ring's header has changed");
StaticAssertDecl(sizeof(WalspeedRingFrame) == 32, "the ring's frame has changed");

static inline bool
walspeed_ring_token_equal(const WalspeedRingToken *a, const WalspeedRingToken *b)
{
	return memcmp(a, b, sizeof(*a)) == 0;
}

static inline uint64
walspeed_ring_capacity(const WalspeedRingHeader *header)
{
	return header->size - WALSPEED_RING_DATA_START;
}

/* Where a position lies in the file. */
static inline uint64
walspeed_ring_offset(const WalspeedRingHeader *header, uint64 position)
{
	return WALSPEED_RING_DATA_START + position % walspeed_ring_capacity(header);
}

/* The bytes of a frame that follow its payload. */
static inline uint32
walspeed_ring_trailer_size(const WalspeedRingHeader *header)
{
	return header->flags & WALSPEED_RING_EARLY ? sizeof(XLogRecPtr) : 0;
}

static inline uint32
walspeed_ring_max_payload(const WalspeedRingHeader *header)
{
	return WALSPEED_RING_MAX_PAYLOAD - walspeed_ring_trailer_size(header);
}

static inline uint32
walspeed_ring_frame_size(const WalspeedRingHeader *header, uint32 length)
{
	return TYPEALIGN(header->unit, sizeof(WalspeedRingFrame) + length + walspeed_ring_trailer_size(header));
}

/* The cursor after a frame. No frame starts where the largest would not fit. */
extern WalspeedRingCursor walspeed_ring_after(const WalspeedRingHeader *header,
											  WalspeedRingCursor at, uint32 length);

/* Can frames reach "end" without overwriting any at or after "drained"? */
extern bool walspeed_ring_has_room(const WalspeedRingHeader *header,
								   WalspeedRingCursor drained, WalspeedRingCursor end);

/*
 * The first sets the magic number, the version and the checksum. Trust no
 * field until the second has passed.
 */
extern void walspeed_ring_seal_header(WalspeedRingHeader *header);
extern bool walspeed_ring_header_is_valid(const WalspeedRingHeader *header);

/*
 * The payload is in place; this fills in the rest of the frame, and returns
 * its size. Version 1 has no room for "confirmed", and ignores it.
 */
extern uint32 walspeed_ring_seal_frame(const WalspeedRingHeader *header, WalspeedRingFrame *frame,
									   XLogRecPtr confirmed);

/* Does this claim to be the frame at "position"? The payload need not be there. */
extern bool walspeed_ring_frame_is_plausible(const WalspeedRingHeader *header, const WalspeedRingFrame *frame,
											 uint64 position);
extern bool walspeed_ring_frame_is_intact(const WalspeedRingHeader *header, const WalspeedRingFrame *frame);

/* What an intact frame knows to be confirmed. In version 1, that is all of it. */
extern XLogRecPtr walspeed_ring_frame_confirmed(const WalspeedRingHeader *header, const WalspeedRingFrame *frame);

#endif							/* WALSPEED_RING_FORMAT_H */
