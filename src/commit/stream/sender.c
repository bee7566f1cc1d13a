/*-------------------------------------------------------------------------
 *
 * sender.c
 *	  Sends WAL to a standby while the primary is still flushing it.
 *
 * PostgreSQL's own position, sentPtr, goes on meaning WAL that is both sent and
 * flushed. What we send past it is "early", and a later message of ours
 * confirms it, which moves sentPtr. PostgreSQL sends a message of its own only
 * from sentPtr, and only when that is behind the flush position. By then all
 * early WAL is confirmed, so the two kinds of message never overlap.
 *
 *   early_protocol.c  the offer, the message, and how far early WAL may reach
 *   claims.c          which frames may be sent early
 *   fork_point.h      the record with which each of those begins
 *   marker.c          what a primary does after it may have lost early WAL
 *   unconfirmed.c     the standby's side
 *   standing.c        whether early WAL is in force, for the log and the views
 *
 * docs/internals/early-wal.md has the design, and numbers the rules.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "libpq/libpq.h"
#include "libpq/pqformat.h"
#include "replication/syncrep.h"
#include "replication/walsender.h"
#include "replication/walsender_private.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/medium.h"
#include "walspeed/commit/stream/claims.h"
#include "walspeed/commit/stream/early_protocol.h"
#include "walspeed/commit/stream/marker.h"
#include "walspeed/commit/stream/standing.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/settings.h"
#include "walspeed/core/stats.h"
#include "walspeed/seams.h"

/* As much WAL as PostgreSQL puts in one message. */
#define MESSAGE_BYTES (16 * XLOG_BLCKSZ)

/* A WAL sender's own, and all zeros between streams. */
static struct
{
	bool		has_reply;
	WalspeedOffer offer;		/* in the latest reply */
	bool		tried_marker;
	bool		has_marker;
	bool		in_force;		/* as the standby was last told */
	XLogRecPtr	sent;			/* counts only if it is past sentPtr */
	XLogRecPtr	claim_served;	/* nothing more can be sent for this claim */
}			sender;

/* A physical or logical stream has ended, perhaps with an error. */
void
walspeed_sender_reset(void)
{
	memset(&sender, 0, sizeof(sender));
	walspeed_standing_set(WALSPEED_EARLY_UNWANTED);
}

/* A WAL sender calls this with what is left of a status reply after PostgreSQL's fields. */
void
walspeed_sender_replied(const char *rest, Size size)
{
	if (MyWalSnd->kind != REPLICATION_KIND_PHYSICAL)
		return;
	sender.has_reply = true;
	sender.offer = walspeed_offer_read(rest, size);
	if (sender.offer == WALSPEED_OFFER_MALFORMED)
		ereport(ERROR,
				errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("invalid request for early WAL received from standby: it has %zu bytes", size),
				errhint("Check what lies between the two servers, or turn \"walspeed.early_wal\" off on the standby."));
}

/* A reload or a reply can change the answer at any time. */
static WalspeedStanding
decide(void)
{
	bool		synchronous = MyWalSnd->sync_standby_priority > 0 && SyncRepConfig != NULL;

	/* A stopping server is about to remove the marker. */
	if (!sender.has_reply || MyWalSnd->state == WALSNDSTATE_STOPPING)
		return WALSPEED_EARLY_UNWANTED;
	if (sender.offer == WALSPEED_OFFER_NONE)
		return walspeed_early_wal && synchronous ? WALSPEED_EARLY_NOT_OFFERED : WALSPEED_EARLY_UNWANTED;
	if (am_cascading_walsender)
		return WALSPEED_EARLY_CASCADING;
	if (!walspeed_early_wal)
		return WALSPEED_EARLY_OFF_HERE;
	if (sender.offer != WALSPEED_OFFER_MADE)
		return WALSPEED_EARLY_OTHER_VERSION;
	if (!synchronous)
		return WALSPEED_EARLY_NOT_SYNCHRONOUS;

	/*
	 * Rule 9. An adoption forks before acknowledged commits, so the other
	 * standbys give those up, and get them again from the promoted one. A
	 * commit that waited for two must outlast the loss of that one too.
	 */
	if (SyncRepConfig->num_sync > 1 && !WALSPEED_FAULT(EARLY_FOR_SEVERAL))
		return WALSPEED_EARLY_SEVERAL_NEEDED;
	if (!walspeed_engine_armed() || !walspeed_engine->announces_claims || walspeed_medium != WALSPEED_MEDIUM_BLOCK)
		return WALSPEED_EARLY_WRONG_ENGINE;
	if (!sender.tried_marker)
		sender.has_marker = walspeed_marker_create();
	sender.tried_marker = true;
	return sender.has_marker ? WALSPEED_EARLY_SENDING : WALSPEED_EARLY_NO_MARKER;
}

/*
 * Where the next message's WAL should end. A standby that is far behind gets
 * none of ours, and catches up by PostgreSQL's messages.
 */
static XLogRecPtr
choose_end(XLogRecPtr start, XLogRecPtr flushed)
{
	WalspeedClaims claims = walspeed_claims();
	XLogRecPtr	limit = walspeed_early_limit(flushed, claims.start, claims.end, wal_segment_size);
	XLogRecPtr	end = Min(limit, walspeed_round_down(start + MESSAGE_BYTES, XLOG_BLCKSZ));

	sender.claim_served = end == limit ? claims.end : InvalidXLogRecPtr;
	return end > Max(start, flushed) ? end : start;
}

/* Returns where the message's WAL ended, which is "start" if the buffers no longer had it. */
static XLogRecPtr
send_message(XLogRecPtr start, XLogRecPtr end, XLogRecPtr flushed, TimeLineID tli)
{
	static StringInfo message;
	Size		size = end - start;

	if (message == NULL)
	{
		MemoryContext old_context = MemoryContextSwitchTo(TopMemoryContext);

		message = makeStringInfo();
		MemoryContextSwitchTo(old_context);
	}
	resetStringInfo(message);
	pq_sendbyte(message, WALSPEED_EARLY_MESSAGE);
	pq_sendint64(message, start);
	pq_sendint64(message, WALSPEED_FAULT(EARLY_CONFIRMED) ? Max(end, flushed) : flushed);
	pq_sendint64(message, GetCurrentTimestamp());
	pq_sendbyte(message, sender.in_force);
	enlargeStringInfo(message, size);
	if (size > 0 && WALReadFromBuffers(message->data + message->len, start, size, tli) != size)
		size = 0;
	pq_putmessage_noblock('d', message->data, message->len + size);
	return start + size;
}

/*
 * A physical WAL sender calls this before it sends WAL of the server's latest
 * timeline, which it has sent up to "confirmed" and may send up to "flushed".
 * We send at most one message. Returns the new value for sentPtr.
 */
XLogRecPtr
walspeed_sender_send(XLogRecPtr confirmed, XLogRecPtr flushed, TimeLineID tli)
{
	WalspeedStanding standing = decide();
	bool		in_force = standing == WALSPEED_EARLY_SENDING;
	XLogRecPtr	start = Max(sender.sent, confirmed);
	XLogRecPtr	end = in_force ? choose_end(start, flushed) : start;

	walspeed_standing_set(standing);
	if (end == start && Min(start, flushed) <= confirmed && in_force == sender.in_force)
		return confirmed;

	sender.in_force = in_force;
	sender.sent = send_message(start, end, flushed, tli);
	if (sender.sent > Max(start, flushed))
		walspeed_count(WALSPEED_EARLY_BYTES, sender.sent - Max(start, flushed));
	confirmed = Min(sender.sent, flushed);

	SpinLockAcquire(&MyWalSnd->mutex);
	MyWalSnd->sentPtr = confirmed;
	SpinLockRelease(&MyWalSnd->mutex);
	return confirmed;
}

/* A WAL sender asks this last thing before it sleeps, when no wake-up can pass it by any more. */
bool
walspeed_sender_has_more(void)
{
	return sender.in_force && walspeed_claims().end != sender.claim_served;
}
