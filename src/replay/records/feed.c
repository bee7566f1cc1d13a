/*-------------------------------------------------------------------------
 *
 * feed.c
 *	  Takes records from the decoder.
 *
 * decoder.h has the protocol. The decoder may be missing, slow or gone at any
 * moment, and then the stock reader carries on.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <sys/stat.h>

#include "walspeed/core/helpers.h"
#include "walspeed/core/injection.h"
#include "walspeed/os/clock.h"
#include "walspeed/os/futex.h"
#include "walspeed/replay/records/feed.h"
#include "walspeed/replay/records/wal_file.h"
#include "walspeed/replay/stats.h"

/* With less to decode, as on a standby that keeps up, a grant only adds delay. */
#define MIN_GRANT (256 * 1024)

/* Longer than this, the decoder is taken to be stuck. */
#define PATIENCE_NS INT64CONST(20000000)

#define RELEASE_RECORDS 64

/* Records are written by another processor, and are asked for this far ahead. */
#define WARM_BYTES 2048

bool		walspeed_feed_on;

static uint32 grant_number;
static XLogRecPtr no_offer_before;

/* Counts of the decoder's records. */
static uint64 available;
static uint64 taken;
static uint64 released;

/* Taken and not yet released, which may be from more than one grant. */
static int	in_use;
static uint64 unreported;

static uint32 warmed;			/* an offset in the decoder's buffer */

static void
publish_released(void)
{
	if (in_use == 0)
		released = taken;
	pg_atomic_write_membarrier_u64(&walspeed_decoder->released, released);
	if (released >= pg_atomic_read_u64(&walspeed_decoder->wake_at))
		walspeed_helper_wake(WALSPEED_DECODER);
}

/*
 * Starts afresh if the decoder is a new one, which the postmaster starts only
 * once the last has gone. Returns false if it is too early for that.
 */
static bool
adopt_decoder(void)
{
	uint32		started = pg_atomic_read_u32(&walspeed_decoder->started);

	Assert(!walspeed_feed_on);
	if (started == pg_atomic_read_u32(&walspeed_decoder->adopted))
		return true;
	if (in_use > 0)
		return false;
	walspeed_decoder_reset();
	grant_number = 0;
	available = taken = released = 0;

	/* Pairs with the read in walspeed_decoder_work(). */
	pg_atomic_write_membarrier_u32(&walspeed_decoder->adopted, started);
	return true;
}

/* The stock reader has just read a record. Hands over, if that is worth it. */
void
walspeed_feed_offer(XLogReaderState *reader)
{
	const WalspeedWalFile *file = &walspeed_wal_file;
	struct stat status;

	if (reader->NextRecPtr < no_offer_before || reader->NextRecPtr + MIN_GRANT > file->limit)
		return;

	/* Whatever comes of this, the next try is some way off. */
	no_offer_before = reader->NextRecPtr + MIN_GRANT / 4;
	if (walspeed_helpers_running(WALSPEED_DECODER) == 0 || !adopt_decoder() ||
		pg_atomic_read_membarrier_u32(&walspeed_decoder->finished) != grant_number ||
		fstat(file->fd, &status) != 0)
		return;

	walspeed_decoder->grant = (WalspeedGrant)
	{
		.file_tli = file->tli,
			.segno = file->segno,
			.device = status.st_dev,
			.inode = status.st_ino,
			.system_identifier = reader->system_identifier,
			.page_tli = reader->latestPageTLI,
			.previous = reader->DecodeRecPtr,
			.next = reader->NextRecPtr,
			.limit = file->limit,
	};

	/* Skip what was left over. "released" follows once nothing is in use. */
	available = taken = walspeed_decoder->next_first;
	publish_released();
	pg_atomic_write_membarrier_u32(&walspeed_decoder->granted, ++grant_number);
	walspeed_helper_wake(WALSPEED_DECODER);
	walspeed_feed_on = true;
}

void
walspeed_feed_stop(void)
{
	if (!walspeed_feed_on)
		return;
	walspeed_feed_on = false;
	pg_atomic_write_membarrier_u32(&walspeed_decoder->revoked, grant_number);
	walspeed_helper_wake(WALSPEED_DECODER);
}

/* Returns whether there is a record to take. Turns the feed off at its end. */
static bool
poll_decoder(void)
{
	bool		finished = pg_atomic_read_u32(&walspeed_decoder->finished) == grant_number;

	pg_read_barrier();
	available = Max(taken, pg_atomic_read_u64(&walspeed_decoder->produced));
	pg_read_barrier();
	if (finished && available == taken)
		walspeed_feed_on = false;
	return available > taken;
}

static bool
wait_for_decoder(void)
{
	int64		deadline_ns = walspeed_now_ns() + PATIENCE_NS;
	int64		left_ns = PATIENCE_NS;

	publish_released();
	WALSPEED_INJECTION_WAIT("redo-waits-for-decoder", !poll_decoder() && walspeed_feed_on);
	for (; left_ns > 0; left_ns = deadline_ns - walspeed_now_ns())
	{
		pg_atomic_write_membarrier_u32(&walspeed_decoder->starving, 1);
		if (poll_decoder())
			return true;
		if (!walspeed_feed_on)
			return false;
		walspeed_futex_wait(&walspeed_decoder->starving, 1, left_ns);
	}
	if (poll_decoder())
		return true;
	walspeed_feed_stop();
	return false;
}

/*
 * Returns the next record, and moves the stock reader past it. NULL means "not
 * yet" while the feed is on, which after waiting it is not.
 */
DecodedXLogRecord *
walspeed_feed_next(XLogReaderState *reader, bool wait)
{
	DecodedXLogRecord *record;
	uint32		offset;

	if (unlikely(taken == available) && !poll_decoder() &&
		!(wait && walspeed_feed_on && wait_for_decoder()))
		return NULL;

	offset = walspeed_decoder->offsets[taken++ % WALSPEED_DECODER_RECORDS];
	record = (DecodedXLogRecord *) (walspeed_decoder->buffer + offset);
	if (warmed - offset > WARM_BYTES + 64)
		warmed = offset;
	for (; warmed < offset + WARM_BYTES; warmed += 64)
		__builtin_prefetch(walspeed_decoder->buffer + warmed);

	/* The decoder has checked this link too, but not against our position. */
	if (unlikely(record->header.xl_prev != reader->DecodeRecPtr))
		elog(PANIC, "walspeed decoder returned the record at %X/%X after the one at %X/%X",
			 LSN_FORMAT_ARGS(record->lsn), LSN_FORMAT_ARGS(reader->DecodeRecPtr));
	reader->DecodeRecPtr = record->lsn;
	reader->NextRecPtr = record->next_lsn;
	in_use++;
	return record;
}

/* The oldest record that was taken has been applied. */
void
walspeed_feed_release(void)
{
	in_use--;
	unreported++;

	/* Records that were skipped make this lag, which is safe. */
	if (++released % RELEASE_RECORDS == 0)
		publish_released();
}

void
walspeed_feed_report(void)
{
	walspeed_replay_count(WALSPEED_REPLAY_DECODED_AHEAD, unreported);
	unreported = 0;
}
