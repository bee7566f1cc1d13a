/*-------------------------------------------------------------------------
 *
 * window.c
 *	  The records that are decoded and not yet applied.
 *
 * This stands in for PostgreSQL's prefetcher. A record is admitted, from the stock
 * reader or from the decoder, then examined for pages to read, then warmed, then
 * handed to PostgreSQL to apply, and retired. All of it happens in WAL order.
 *
 * Only the stock reader chooses files, waits for WAL and reports errors, and an
 * error is reported only when every record before it has been applied.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog_internal.h"
#include "access/xlogrecovery.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/settings.h"
#include "walspeed/os/clock.h"
#include "walspeed/replay/reads/depth.h"
#include "walspeed/replay/reads/reads.h"
#include "walspeed/replay/records/feed.h"
#include "walspeed/replay/records/warm.h"
#include "walspeed/replay/records/window.h"
#include "walspeed/replay/state.h"
#include "walspeed/seams.h"

#define CAPACITY 16384

/* Records are admitted in batches, so that their cache misses overlap. */
#define BATCH 16

/* In records ahead of redo. With no reads to start, near is kinder to caches. */
#define MIN_DISTANCE 32
#define HEADER_DISTANCE 12
#define CONTENTS_DISTANCE 6

#define RECORDS_PER_TICK 512

/* Used unless wal_decode_buffer_size is set. Stock's holds only 60 images. */
#define DECODE_BUFFER_SIZE (4 * 1024 * 1024)

static WalspeedSlot slots[CAPACITY];

/* Counts of records; retired <= examined <= admitted, during redo. */
static uint64 retired;
static uint64 examined;
static uint64 admitted;

/* The oldest record has been handed out. */
static bool applying;

/* Nothing more is admitted until the window is empty. */
static bool closed;

/* What the stock reader has seen, while it shows the applied record's instead. */
static TimeLineID latest_page_tli;

static WalspeedTick tick;

static uint64 reported_records;
static XLogRecPtr reported_lsn;
static XLogRecPtr retired_lsn;

static inline WalspeedSlot *
slot_at(uint64 number)
{
	return &slots[number % CAPACITY];
}

void
walspeed_window_begin(WalspeedTick callback)
{
	tick = callback;
}

int
walspeed_window_buffer_size(int setting)
{
	if (walspeed_replay_enabled && walspeed_may_tune(WALSPEED_TUNE_WAL_DECODE_BUFFER_SIZE))
		return DECODE_BUFFER_SIZE;
	return setting;
}

/*
 * XLogPageRead() asks this before it leaves one segment for the next.
 *
 * In archive recovery, opening a segment may run restore_command, which stock
 * calls only when redo needs the file. It also resets XLogReceiptTime, from
 * which queries that conflict with older records get their grace. So the
 * window must be empty first, and then the read is not a nonblocking one.
 */
bool
walspeed_window_may_open_segment(const XLogReaderState *reader)
{
	return !(walspeed_running_window && ArchiveRecoveryRequested && reader->nonblocking);
}

/* Must the record be applied before anything after it is looked at? */
static inline bool
ends_window(const DecodedXLogRecord *record)
{
	/* These remove or copy files without telling the buffer pool. */
	if (unlikely(record->header.xl_rmid == RM_DBASE_ID || record->header.xl_rmid == RM_TBLSPC_ID))
		return !WALSPEED_FAULT(NO_READ_BARRIER);
	return walspeed_may_switch_timeline(record);
}

/* Adds one record. Waits for it only if there is nothing else to do. */
static inline bool
admit(XLogReaderState *reader)
{
	bool		wait = admitted == retired;
	DecodedXLogRecord *record = NULL;
	bool		from_decoder = false;

	if (walspeed_feed_is_on())
	{
		record = walspeed_feed_next(reader, wait);
		from_decoder = record != NULL;
		if (!from_decoder && walspeed_feed_is_on())
			return false;
	}
	if (record == NULL)
	{
		int64		since_ns = wait ? walspeed_now_ns() : 0;

		record = XLogReadAhead(reader, !wait);
		if (wait && walspeed_running_window)
		{
			int64		now_ns = walspeed_now_ns();

			walspeed_depth.idle_ns += now_ns - since_ns;
			tick(now_ns, reader->EndRecPtr);
		}
		if (record == NULL)
		{
			/*
			 * Trying again for each record could run restore_command each
			 * time.
			 */
			closed = true;
			return false;
		}
		if (walspeed_running_window && !ends_window(record))
			walspeed_feed_offer(reader);
	}

	*slot_at(admitted++) = (WalspeedSlot)
	{
		.record = record,
			.page_tli = reader->latestPageTLI,
			.from_decoder = from_decoder,
	};
	closed = ends_window(record);
	return !closed;
}

static void
admit_batch(XLogReaderState *reader)
{
	uint64		first = admitted;

	while (admitted - first < BATCH && admit(reader))
		continue;
	for (uint64 i = first; i < admitted; i++)
		walspeed_warm_entries(slot_at(i)->record);
	for (uint64 i = first; i < admitted; i++)
		walspeed_warm_descriptors(slot_at(i)->record);
}

static inline void
look_ahead(XLogReaderState *reader)
{
	for (;;)
	{
		uint64		before = admitted;

		for (; examined < admitted; examined++)
		{
			if (examined > retired && walspeed_reads_are_full())
				return;
			walspeed_reads_examine(slot_at(examined));
		}

		if (closed || admitted - retired > CAPACITY - BATCH ||
			(admitted - retired >= MIN_DISTANCE && (walspeed_depth.depth == 0 || !walspeed_reads_want_more())))
			return;
		admit_batch(reader);
		if (admitted == before)
			return;
	}
}

static pg_noinline void
hint_again(void)
{
	for (uint64 i = retired; i < examined; i++)
		walspeed_reads_hint_again(slot_at(i));
	walspeed_depth.lost = false;
}

static inline void
retire(XLogReaderState *reader)
{
	WalspeedSlot *slot = slot_at(retired);

	if (retired < examined)
		walspeed_reads_retire(slot);
	else
		examined++;
	if (walspeed_running_window)
	{
		if (unlikely(reported_lsn == InvalidXLogRecPtr))
			reported_lsn = slot->record->lsn;
		retired_lsn = slot->record->next_lsn;
	}
	else
		reported_records++;

	if (slot->from_decoder)
	{
		reader->record = NULL;
		walspeed_feed_release();
	}
	else
		XLogReleasePreviousRecord(reader);
	reader->latestPageTLI = latest_page_tli;
	retired++;
	applying = false;
}

static inline XLogRecord *
hand_out(XLogReaderState *reader, char **errmsg)
{
	WalspeedSlot *slot = slot_at(retired);

	if (slot->async_reads > 0)
		walspeed_reads_await(slot);
	if (retired + HEADER_DISTANCE < examined)
		walspeed_warm_headers(slot_at(retired + HEADER_DISTANCE));
	if (retired + CONTENTS_DISTANCE < examined)
		walspeed_warm_contents(slot_at(retired + CONTENTS_DISTANCE));

	if (slot->from_decoder)
	{
		reader->record = slot->record;
		reader->ReadRecPtr = slot->record->lsn;
		reader->EndRecPtr = slot->record->next_lsn;
		*errmsg = NULL;
	}
	else
		(void) XLogNextRecord(reader, errmsg);
	Assert(reader->record == slot->record);

	/*
	 * The caller checks this: a bad page far ahead must not condemn the
	 * record.
	 */
	latest_page_tli = reader->latestPageTLI;
	reader->latestPageTLI = slot->page_tli;
	applying = true;
	return &slot->record->header;
}

/* Has the contract of XLogReadRecord(). */
XLogRecord *
walspeed_window_next(XLogReaderState *reader, char **errmsg)
{
	if (applying)
		retire(reader);
	if (admitted == retired)
		closed = false;

	/* Outside redo, callers count on the reader stopping at the record. */
	if (unlikely(!walspeed_running_window))
		(void) admit(reader);
	else
	{
		if (retired % RECORDS_PER_TICK == 0)
			tick(walspeed_now_ns(), reader->EndRecPtr);
		if (unlikely(walspeed_depth.lost))
			hint_again();
		look_ahead(reader);
	}

	if (admitted > retired)
		return hand_out(reader, errmsg);

	/* Collect the error, if there is one. */
	Assert(reader->decode_queue_head == NULL);
	(void) XLogNextRecord(reader, errmsg);
	return NULL;
}

/* Brings the views up to date. */
void
walspeed_window_report(void)
{
	if (!walspeed_running_window)
		return;
	walspeed_replay_count(WALSPEED_REPLAY_RECORDS, retired - reported_records);
	walspeed_replay_count(WALSPEED_REPLAY_WAL_BYTES, retired_lsn - reported_lsn);
	reported_records = retired;
	reported_lsn = retired_lsn;
	walspeed_feed_report();
	walspeed_reads_report(admitted == retired ? 0 :
						  slot_at(admitted - 1)->record->lsn - slot_at(retired)->record->lsn);
}

/*
 * Gives up the reads for every record in the window, when redo has stopped.
 * The records stay valid, since the caller may still look at the last one.
 */
void
walspeed_window_clear(void)
{
	for (uint64 i = retired; i < examined; i++)
	{
		if (i > retired || !applying)
			walspeed_reads_await(slot_at(i));
		walspeed_reads_retire(slot_at(i));
	}
	examined = retired;
	walspeed_feed_stop();
}

/* The caller is about to reposition the reader, which empties its queue. */
void
walspeed_window_reset(XLogReaderState *reader)
{
	Assert(!walspeed_running_window);
	if (applying)
		reader->latestPageTLI = latest_page_tli;
	applying = false;
	reported_records = retired = examined = admitted;
}
