/*-------------------------------------------------------------------------
 *
 * unconfirmed.c
 *	  Holds the WAL that a standby has got early, until the primary confirms it.
 *
 * The primary may yet lose such WAL, and write other WAL in its place. So it
 * stays in this process's memory, and only the engine sees it, to make it
 * durable. Once it is confirmed, it takes the path of any received WAL. Redo,
 * cascading senders, the archiver and the replies to the primary all go by that
 * path's positions, and so never learn of WAL before it is confirmed.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/xlogrecovery.h"
#include "libpq/pqformat.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/stream/early_protocol.h"
#include "walspeed/commit/stream/fork_point.h"
#include "walspeed/commit/stream/standing.h"
#include "walspeed/commit/stream/unconfirmed.h"
#include "walspeed/commit/stream/walreceiver_access.h"
#include "walspeed/commit/tail/tail.h"
#include "walspeed/commit/xlog_access.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/settings.h"
#include "walspeed/core/stats.h"
#include "walspeed/os/clock.h"
#include "walspeed/seams.h"

/* Stock never answers an offer, so the log takes this long a silence for a refusal. */
#define ANSWER_NS NS_PER_S

/* The WAL receiver's own, for one stream. */
static struct
{
	TimeLineID	tli;
	int64		offered_ns;		/* when first, or 0 */
	bool		accepted;
	XLogRecPtr	written;
	Size		size;			/* of the WAL in "held", which starts there */
}			stream;
static char held[WALSPEED_EARLY_WINDOW];

/* The WAL receiver has asked for WAL from there on, and has sent no reply yet. */
void
walspeed_receiver_starting(XLogRecPtr start, TimeLineID tli)
{
	memset(&stream, 0, sizeof(stream));
	stream.written = start;
	stream.tli = tli;
}

/*
 * After a crash, WAL before minRecoveryPoint counts as confirmed, since redo
 * had used it. But pg_rewind sets that point to where its source was inserting,
 * which need not have been flushed. Once it is passed, only redo moves it.
 */
static bool
is_past_min_recovery_point(void)
{
	static bool past;

	if (!past)
		past = walspeed_xlog_min_recovery_point() <= Max(stream.written, GetXLogReplayRecPtr(NULL));
	return past || WALSPEED_FAULT(EARLY_INCONSISTENT);
}

/* Returns whether to make an offer. */
static bool
review(void)
{
	WalspeedStanding standing;

	if (!walspeed_early_wal)
		standing = WALSPEED_EARLY_UNWANTED;
	else if (walspeed_engine == NULL || walspeed_engine->receiver == NULL)
		standing = WALSPEED_EARLY_NO_RING;
	else if (walspeed_engine->receiver->has_declined())
		standing = WALSPEED_EARLY_RING_DECLINED;
	else if (walspeed_tail_is_held())
		standing = WALSPEED_EARLY_TAIL_HELD;
	else if (!is_past_min_recovery_point())
		standing = WALSPEED_EARLY_INCONSISTENT;
	else
	{
		if (stream.offered_ns == 0)
			stream.offered_ns = walspeed_now_ns();
		walspeed_standing_set(stream.accepted ? WALSPEED_EARLY_RECEIVING :
							  walspeed_now_ns() - stream.offered_ns < ANSWER_NS ? WALSPEED_EARLY_OFFERED :
							  WALSPEED_EARLY_NOT_ACCEPTED);
		return true;
	}
	walspeed_standing_set(standing);
	return false;
}

/* The WAL receiver is about to send this status reply. One without an offer withdraws it. */
void
walspeed_receiver_replying(StringInfo reply)
{
	if (!review())
		return;
	pq_sendbytes(reply, WALSPEED_OFFER_MAGIC, WALSPEED_OFFER_MAGIC_BYTES);
	pq_sendint32(reply, WALSPEED_OFFER_VERSION);
}

pg_noreturn static void
refuse(const char *problem)
{
	ereport(ERROR,
			errcode(ERRCODE_PROTOCOL_VIOLATION),
			errmsg("invalid early WAL message received from primary: %s", problem),
			errdetail("WAL is confirmed up to %X/%X, and none of that is lost.", LSN_FORMAT_ARGS(stream.written)),
			errhint("The standby will connect again. If this repeats, check what lies between the two servers, or turn \"walspeed.early_wal\" off."));
}

/* Writes the confirmed part of WAL that starts at stream.written. Returns the size of that part. */
static Size
write_confirmed(const char *wal, Size size, XLogRecPtr confirmed)
{
	size = Min(size, confirmed - stream.written);
	walspeed_walreceiver_write(wal, size, stream.written, stream.tli);
	return size;
}

/*
 * Meanwhile nothing counts as held. Writing can lead to a flush, or to an error
 * and so to the end of the stream, and the engine would take the bytes for
 * those after the ones just written.
 */
static void
release_held(XLogRecPtr confirmed)
{
	Size		size = stream.size;
	Size		released;

	stream.size = 0;
	released = write_confirmed(held, size, confirmed);
	memmove(held, held + released, size - released);
	stream.size = size - released;
}

/* Rule 7. Would the WAL that stays unconfirmed after this message begin with a fork point? */
static bool
leaves_fork_point(const WalspeedEarlyMessage *message)
{
	XLogRecPtr	at = message->confirmed;
	XLogRecPtr	end = message->start + message->size;

	if (at < message->start)
		return walspeed_is_fork_point(at, held + (at - stream.written), message->start - at);
	return at >= end || walspeed_is_fork_point(at, message->wal + (at - message->start), end - at);
}

/*
 * The WAL receiver shows us each message first. Returns true if it was ours.
 * All of a message is checked before any of it is used.
 */
bool
walspeed_receiver_message(unsigned char type, const char *bytes, Size size)
{
	WalspeedEarlyMessage message;
	const char *problem;
	Size		written;

	if (type == 'w' && stream.size > 0)
		refuse("ordinary WAL came while early WAL was unconfirmed");
	if (type != WALSPEED_EARLY_MESSAGE)
		return false;
	if (stream.offered_ns == 0)
		refuse("this standby has not asked for early WAL");
	problem = walspeed_early_read(bytes, size, stream.written, stream.written + stream.size, wal_segment_size, &message);
	if (problem != NULL)
		refuse(problem);
	if (!leaves_fork_point(&message) && !WALSPEED_FAULT(NO_FORK_POINT))
		refuse("its unconfirmed WAL does not begin with a fork point");

	walspeed_walreceiver_heard(message.confirmed, message.sent_at);
	if (stream.accepted != message.in_force)
	{
		stream.accepted = message.in_force;
		(void) review();
	}

	/* If any WAL stays held, none of the message's is confirmed. */
	release_held(message.confirmed);
	written = write_confirmed(message.wal, message.size, message.confirmed);
	Assert(stream.size + message.size - written <= sizeof(held));
	memcpy(held + stream.size, message.wal + written, message.size - written);
	stream.size += message.size - written;
	walspeed_count(WALSPEED_EARLY_BYTES, message.size - written);
	return true;
}

void
walspeed_unconfirmed_written(XLogRecPtr end)
{
	stream.written = end;
}

const char *
walspeed_unconfirmed_wal(Size *size)
{
	*size = stream.size;
	return held;
}

/*
 * Rule 4. This WAL was never reported, so no commit depends on it. Without it
 * the standby is as stock's would be, and a promotion has nothing to adopt.
 */
void
walspeed_unconfirmed_drop(void)
{
	if (WALSPEED_FAULT(EARLY_KEPT))
		release_held(stream.written + stream.size);
	if (stream.size > 0)
		ereport(LOG, errmsg("walspeed: dropped %zu bytes of WAL that the primary had not confirmed", stream.size));
	stream.size = 0;
	walspeed_standing_set(WALSPEED_EARLY_UNWANTED);
}
