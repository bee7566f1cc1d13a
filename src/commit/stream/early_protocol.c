/*-------------------------------------------------------------------------
 *
 * early_protocol.c
 *	  The offer and the message of early WAL, and its bounds. Pure functions.
 *
 * docs/internals/early-wal.md specifies them.
 *
 *-------------------------------------------------------------------------
 */
#include "c.h"

#include "port/pg_bswap.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/stream/early_protocol.h"
#include "walspeed/core/faults.h"

#define HEADER_BYTES (3 * sizeof(uint64) + 1)

/* Other trailing bytes are none of our business. Stock ignores them too. */
WalspeedOffer
walspeed_offer_read(const char *bytes, Size size)
{
	uint32		version;

	if (size < WALSPEED_OFFER_MAGIC_BYTES || memcmp(bytes, WALSPEED_OFFER_MAGIC, WALSPEED_OFFER_MAGIC_BYTES) != 0)
		return WALSPEED_OFFER_NONE;
	size -= WALSPEED_OFFER_MAGIC_BYTES;
	if (size < sizeof(version))
		return WALSPEED_OFFER_MALFORMED;
	memcpy(&version, bytes + WALSPEED_OFFER_MAGIC_BYTES, sizeof(version));
	if (pg_ntoh32(version) != WALSPEED_OFFER_VERSION)
		return WALSPEED_OFFER_OTHER_VERSION;
	return size == sizeof(version) ? WALSPEED_OFFER_MADE : WALSPEED_OFFER_MALFORMED;
}

const char *
walspeed_early_read(const char *bytes, Size size, XLogRecPtr written, XLogRecPtr received,
					uint32 segment_size, WalspeedEarlyMessage *message)
{
	uint64		fields[3];
	uint8		in_force;
	XLogRecPtr	end;

	if (size < HEADER_BYTES)
		return "it is too short";
	memcpy(fields, bytes, sizeof(fields));
	in_force = bytes[sizeof(fields)];
	message->start = pg_ntoh64(fields[0]);
	message->confirmed = pg_ntoh64(fields[1]);
	message->sent_at = pg_ntoh64(fields[2]);
	message->in_force = in_force == 1;
	message->wal = bytes + HEADER_BYTES;
	message->size = size - HEADER_BYTES;

	if (in_force > 1)
		return "its flag is neither 0 nor 1";
	if (message->start != received)
		return "its WAL does not follow what was received";
	if (message->confirmed < written)
		return "it confirms less than was confirmed before";
	end = received + message->size;
	if (end <= message->confirmed)
		return NULL;
	if (end - message->confirmed > WALSPEED_EARLY_WINDOW)
		return "its WAL reaches too far past what is confirmed";
	if ((message->confirmed % segment_size == 0 || end >= walspeed_unit_end(message->confirmed, segment_size)) &&
		!WALSPEED_FAULT(EARLY_UNBOUNDED))
		return "its unconfirmed WAL reaches the start or the end of a segment";
	return NULL;
}

/*
 * Rules 5 and 7. A crashed standby may have to adopt what it got early into a
 * new timeline, which gets a copy of one segment. And a crashed primary gets
 * past all of it by ending that one segment. A fork point never lies at a
 * segment's start.
 */
XLogRecPtr
walspeed_early_limit(XLogRecPtr flushed, XLogRecPtr forked, XLogRecPtr claimed, uint32 segment_size)
{
	if (flushed < forked || (claimed >= walspeed_unit_end(flushed, segment_size) && !WALSPEED_FAULT(EARLY_UNBOUNDED)))
		return flushed;
	return Max(flushed, Min(claimed, walspeed_round_down(flushed + WALSPEED_EARLY_WINDOW, XLOG_BLCKSZ)));
}
