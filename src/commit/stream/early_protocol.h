/*-------------------------------------------------------------------------
 *
 * early_protocol.h
 *	  The offer and the message of early WAL, and its bounds. Pure functions.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_EARLY_PROTOCOL_H
#define WALSPEED_EARLY_PROTOCOL_H

#include "access/xlogdefs.h"

/* An offer follows a standby's status reply: the magic, and then the version. */
#define WALSPEED_OFFER_MAGIC "WSPDERLY"
#define WALSPEED_OFFER_MAGIC_BYTES 8
#define WALSPEED_OFFER_VERSION 1

#define WALSPEED_EARLY_MESSAGE 'E'

/* How far WAL may be sent past the primary's flush position. */
#define WALSPEED_EARLY_WINDOW (1024 * 1024)

typedef enum WalspeedOffer
{
	WALSPEED_OFFER_NONE,
	WALSPEED_OFFER_MADE,
	WALSPEED_OFFER_OTHER_VERSION,
	WALSPEED_OFFER_MALFORMED,
} WalspeedOffer;

/* The fields, in their order on the wire. */
typedef struct WalspeedEarlyMessage
{
	XLogRecPtr	start;			/* of the WAL, which follows all sent so far */
	XLogRecPtr	confirmed;		/* the primary's flush position */
	int64		sent_at;
	bool		in_force;		/* the primary means to go on sending early */
	const char *wal;
	Size		size;			/* may be 0 */
} WalspeedEarlyMessage;

/* Reads the bytes that follow the fields of a status reply. */
extern WalspeedOffer walspeed_offer_read(const char *bytes, Size size);

/*
 * Reads what follows the type of an early message, for a receiver that has WAL
 * up to "received", of which that before "written" is confirmed. Returns NULL,
 * or what is wrong with the message.
 */
extern const char *walspeed_early_read(const char *bytes, Size size, XLogRecPtr written, XLogRecPtr received,
									   uint32 segment_size, WalspeedEarlyMessage *message);

/*
 * How far a primary may send, given what it has flushed and what it is
 * writing. Each frame from "forked" to "claimed" begins with a fork point.
 */
extern XLogRecPtr walspeed_early_limit(XLogRecPtr flushed, XLogRecPtr forked, XLogRecPtr claimed,
									   uint32 segment_size);

#endif							/* WALSPEED_EARLY_PROTOCOL_H */
