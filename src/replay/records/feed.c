/*-------------------------------------------------------------------------
 *
 * feed.c
 *	  Takes records from the decoder.
 *
 * decoder.h has the protocol. The feed is on from a grant until its last record
 * is taken or it is revoked. Meanwhile the stock reader reads nothing, and we
 * only move its position past each record, so that it can take over at any
 * point. That is why the decoder may be missing, slow or gone at any moment.
 *
 * Only window.c calls this file, and all its state is the startup process's.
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
#include "walspeed/seams.h"

/* With less to decode, as on a standby that keeps up, a grant only adds delay. */
#define MIN_GRANT (256 * 1024)

/* Longer than this, the decoder is taken to be stuck. */
#define PATIENCE_NS INT64CONST(20000000)

/*
 * Telling the decoder of free space moves a cache line, so it is done for
 * this many records at once.
 */
#define RELEASE_RECORDS 64

/* Records are written by another processor, and are asked for this far ahead. */
#define WARM_BYTES 2048

/* The analysis reads no page image, so it asks for just the start of a later record. */
#define WARM_RECORDS 24
#define RECORD_START 320

bool		walspeed_feed_on;

static uint32 grant_number;
static XLogRecPtr no_offer_before;

/* Counts of the decoder's records. released <= taken <= available. */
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

	/*
	 * This pairs with the read in reclaim(), so that our reads of a record
	 * come before the reuse of its space. It also pairs with the write of
	 * "wake_at" in wait_for_room(): we see that the decoder sleeps, or it
	 * sees this count.
	 */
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

	/*
	 * Pairs with the read in walspeed_decoder_work(), which must see the
	 * reset.
	 */
	pg_atomic_write_membarrier_u32(&walspeed_decoder->adopted, started);
	return true;
}

/*
 * The stock reader has just read a record, and the feed is off. Grants the
 * decoder what follows, and turns the feed on, if the decoder is free and
 * there is enough WAL.
 */
void
walspeed_feed_offer(XLogReaderState *reader)
{
	const WalspeedWalFile *file = &walspeed_wal_file;
	struct stat status;

	if (reader->NextRecPtr < no_offer_before || reader->NextRecPtr + MIN_GRANT > file->limit)
		return;

	/* Whatever comes of this, the next try is some way off. */
	no_offer_before = reader->NextRecPtr + MIN_GRANT / 4;

	/*
	 * The read of "finished" pairs with its write in walspeed_decoder_work().
	 * After it, the decoder has done with the last grant, and "next_first" is
	 * up to date.
	 */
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

	/*
	 * Pairs with the read in walspeed_decoder_work(), which must see the
	 * whole grant.
	 */
	pg_atomic_write_membarrier_u32(&walspeed_decoder->granted, ++grant_number);
	walspeed_helper_wake(WALSPEED_DECODER);
	walspeed_feed_on = true;
}

/*
 * Revokes the grant, if the feed is on. Records that were taken stay valid.
 */
void
walspeed_feed_stop(void)
{
	if (!walspeed_feed_on)
		return;
	walspeed_feed_on = false;

	/*
	 * Pairs with the barrier in ResetLatch(), after which wait_for_room()
	 * looks at "revoked". Otherwise the decoder could go back to sleep, and
	 * never finish the grant.
	 */
	pg_atomic_write_membarrier_u32(&walspeed_decoder->revoked, grant_number);
	walspeed_helper_wake(WALSPEED_DECODER);
}

/* Returns whether there is a record to take. Turns the feed off at its end. */
static bool
poll_decoder(void)
{
	bool		finished = pg_atomic_read_u32(&walspeed_decoder->finished) == grant_number;

	/*
	 * Pairs with the write of "finished" in walspeed_decoder_work(). With an
	 * older count, we would leave the last records of the grant unused.
	 */
	pg_read_barrier();
	available = Max(taken, pg_atomic_read_u64(&walspeed_decoder->produced));

	/*
	 * Pairs with the barrier in publish(), so that we read no record before
	 * it is complete.
	 */
	pg_read_barrier();
	if (finished && available == taken)
		walspeed_feed_on = false;
	return available > taken;
}

/* Returns whether there is a record to take. If not, the feed is off. */
static bool
wait_for_decoder(void)
{
	int64		deadline_ns = walspeed_now_ns() + PATIENCE_NS;
	int64		left_ns = PATIENCE_NS;

	publish_released();

	/*
	 * A test may need records from the decoder, however busy the machine is.
	 */
	WALSPEED_INJECTION_WAIT("redo-waits-for-decoder", !poll_decoder() && walspeed_feed_on);
	for (; left_ns > 0; left_ns = deadline_ns - walspeed_now_ns())
	{
		/*
		 * Pairs with the barrier in wake_consumer(): the decoder wakes us, or
		 * we see its records.
		 */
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

/* Asks for those bytes of the decoder's buffer that the last call did not. */
static inline void
warm(uint32 from, uint32 to)
{
	if (warmed < from || warmed > to + 64)
		warmed = TYPEALIGN_DOWN(64, from);
	for (; warmed < to; warmed += 64)
		__builtin_prefetch(walspeed_decoder->buffer + warmed);
}

/*
 * Returns the next record, and moves the stock reader past it. The feed must
 * be on. The record is in shared memory, and lasts until
 * walspeed_feed_release() is called for it.
 *
 * After NULL, a feed that is still on has no record yet, and one that is off
 * has ended. With "wait", it is always the latter.
 */
DecodedXLogRecord *
walspeed_feed_next(XLogReaderState *reader, bool wait)
{
	DecodedXLogRecord *record;
	uint32		offset;

	Assert(walspeed_feed_on);
	if (unlikely(taken == available) && !poll_decoder() &&
		!(wait && walspeed_feed_on && wait_for_decoder()))
		return NULL;

	Assert(released <= taken && taken < available);
	offset = walspeed_decoder->offsets[taken++ % WALSPEED_DECODER_RECORDS];
	record = (DecodedXLogRecord *) (walspeed_decoder->buffer + offset);
	if (!walspeed_analysing)
		warm(offset, offset + WARM_BYTES);
	else if (taken + WARM_RECORDS < available)
	{
		offset = walspeed_decoder->offsets[(taken + WARM_RECORDS) % WALSPEED_DECODER_RECORDS];
		warm(offset, offset + RECORD_START);
		__builtin_prefetch(&walspeed_decoder->offsets[(taken + 3 * WARM_RECORDS) % WALSPEED_DECODER_RECORDS]);
	}

	/* The decoder has checked this link too, but not against our position. */
	if (unlikely(record->header.xl_prev != reader->DecodeRecPtr))
		elog(PANIC, "walspeed decoder returned the record at %X/%X after the one at %X/%X",
			 LSN_FORMAT_ARGS(record->lsn), LSN_FORMAT_ARGS(reader->DecodeRecPtr));
	reader->DecodeRecPtr = record->lsn;
	reader->NextRecPtr = record->next_lsn;
	in_use++;
	return record;
}

/*
 * The oldest record that was taken has been applied, and the decoder may
 * reuse its space.
 */
void
walspeed_feed_release(void)
{
	Assert(in_use > 0);
	in_use--;
	unreported++;

	/* Records that were skipped make this lag, which is safe. */
	if (++released % RELEASE_RECORDS == 0)
		publish_released();
}

/* Adds the records that were applied since the last call to the view. */
void
walspeed_feed_report(void)
{
	walspeed_replay_count(WALSPEED_REPLAY_DECODED_AHEAD, unreported);
	unreported = 0;
}
