/*-------------------------------------------------------------------------
 *
 * window.c
 *	  The records that are decoded and not yet applied.
 *
 * This stands in for PostgreSQL's prefetcher. Knowing the next records lets us
 * read their pages before redo needs them. Each record goes through these
 * steps, and all records go through each step in WAL order:
 *
 *	admitted	taken from the stock reader, or from the decoder
 *	examined	reads/reads.c has started reads for its missing pages
 *	handed out	PostgreSQL is applying it; only the oldest can be
 *	retired		its reads are forgotten, and its memory is given back
 *
 * The "stock reader" is PostgreSQL's own XLogReaderState in the startup
 * process. Only it chooses files, waits for WAL and reports errors, and an
 * error is reported only when every record before it has been applied. So
 * recovery ends where stock's would.
 *
 *	decoder.c	a helper that decodes WAL on another processor
 *	feed.c		takes the decoder's records, in the startup process
 *	wal_file.c	reads WAL in large pieces, for both readers
 *	warm.h		brings pages into the processor's cache
 *
 * All state here is the startup process's. docs/internals/replay.md has the
 * design.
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

/* The most records that the window can hold. */
#define CAPACITY 16384

/* Records are admitted in batches, so that their cache misses overlap. */
#define BATCH 16
#define ANALYSIS_BATCH 64

/*
 * These count records ahead of redo. With no reads to start, the window stays
 * as short as MIN_DISTANCE, which is kinder to the processor's cache. The
 * other two say where warm.h does its steps.
 */
#define MIN_DISTANCE 32
#define HEADER_DISTANCE 12
#define CONTENTS_DISTANCE 6

#define RECORDS_PER_TICK 512

/*
 * The stock reader's decode buffer, unless wal_decode_buffer_size is set.
 * Stock's default holds only 60 page images, which would keep the window
 * short.
 */
#define DECODE_BUFFER_SIZE (4 * 1024 * 1024)

static WalspeedSlot slots[CAPACITY];

/* How many records have taken each step. retired <= examined <= admitted. */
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
static WalspeedPreview preview;

/*
 * What the views have been told so far, and where the last retired record
 * ends.
 */
static uint64 reported_records;
static XLogRecPtr reported_lsn;
static XLogRecPtr retired_lsn;

static inline WalspeedSlot *
slot_at(uint64 number)
{
	return &slots[number % CAPACITY];
}

/* replay.c calls this before it sets walspeed_running_window. */
void
walspeed_window_begin(WalspeedTick on_tick, WalspeedPreview on_batch)
{
	Assert(!walspeed_running_window);
	tick = on_tick;
	preview = on_batch;
}

/*
 * InitWalRecovery() asks for the size of the stock reader's decode buffer,
 * given the setting.
 */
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
	/*
	 * These remove or copy files without telling the buffer pool. A page that
	 * was read ahead would stay in the pool, and hide the new file's.
	 */
	if (unlikely(record->header.xl_rmid == RM_DBASE_ID || record->header.xl_rmid == RM_TBLSPC_ID))
		return !WALSPEED_FAULT(NO_READ_BARRIER);

	/* The WAL after such a record may have to come from another file. */
	return walspeed_may_switch_timeline(record);
}

/*
 * Adds one record, and waits for it only if the window is empty. Returns
 * whether the caller may try for another.
 */
static inline bool
admit(XLogReaderState *reader)
{
	bool		wait = admitted == retired;
	DecodedXLogRecord *record = NULL;
	bool		from_decoder = false;

	Assert(admitted - retired < CAPACITY);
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

		/*
		 * The wait for WAL says nothing of the disk, so depth.c leaves it
		 * out.
		 */
		if (wait && walspeed_running_window)
		{
			int64		now_ns = walspeed_now_ns();

			walspeed_depth.idle_ns += now_ns - since_ns;
			tick(now_ns, reader->EndRecPtr);
		}
		if (record == NULL)
		{
			/*
			 * There is no more WAL for now, or no room for it. Trying again
			 * for each record could run restore_command each time.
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

/*
 * Each pass over the batch asks for the memory that the next pass will read.
 */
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

/*
 * Examines and admits records until enough reads are under way, or no more
 * records can be had.
 */
static inline void
look_ahead(XLogReaderState *reader)
{
	for (;;)
	{
		uint64		before = admitted;

		for (; examined < admitted; examined++)
		{
			/* The next record to be applied cannot wait for its turn. */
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

/* The analysis needs no pages, so records pass through without being examined. */
static inline void
admit_for_analysis(XLogReaderState *reader)
{
	const DecodedXLogRecord *batch[ANALYSIS_BATCH];

	Assert(examined == retired);
	if (admitted > retired)
		return;
	while (admitted - retired < ANALYSIS_BATCH && admit(reader))
		continue;
	for (int i = 0; i < admitted - retired; i++)
		batch[i] = slot_at(retired + i)->record;
	preview(batch, admitted - retired);
}

/* The kernel has dropped pages that we hinted, so ask for them once more. */
static pg_noinline void
hint_again(void)
{
	for (uint64 i = retired; i < examined; i++)
		walspeed_reads_hint_again(slot_at(i));
	walspeed_depth.lost = false;
}

/* Forgets the oldest record, which has been applied. */
static inline void
retire(XLogReaderState *reader)
{
	WalspeedSlot *slot = slot_at(retired);

	Assert(applying && retired < admitted);

	/* Outside redo, and in the analysis, records are handed out unexamined. */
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

/*
 * Makes the oldest record the current one of the stock reader, as if that had
 * just read it.
 */
static inline XLogRecord *
hand_out(XLogReaderState *reader, char **errmsg)
{
	WalspeedSlot *slot = slot_at(retired);

	Assert(!applying && retired < admitted);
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
	 * The caller checks the timeline of the last page read. Show it this
	 * record's, or a bad page far ahead would condemn a good record.
	 */
	latest_page_tli = reader->latestPageTLI;
	reader->latestPageTLI = slot->page_tli;
	applying = true;
	return &slot->record->header;
}

/*
 * XLogPrefetcherReadRecord() calls this, before and after redo too. It has
 * the contract of XLogReadRecord(): the record lasts until the next call, and
 * NULL means that there is none, with the reason, if any, in *errmsg.
 */
XLogRecord *
walspeed_window_next(XLogReaderState *reader, char **errmsg)
{
	Assert(retired <= examined && examined <= admitted);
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
		if (walspeed_analysing)
			admit_for_analysis(reader);
		else
			look_ahead(reader);
	}

	if (admitted > retired)
		return hand_out(reader, errmsg);

	/* Collect the error, if there is one. */
	Assert(reader->decode_queue_head == NULL);
	(void) XLogNextRecord(reader, errmsg);
	return NULL;
}

/*
 * Brings the views up to date. The tick calls this, and so does PostgreSQL
 * before it waits for WAL.
 */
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
 * replay.c calls this when redo has stopped. It waits for the reads of every
 * record in the window, and forgets them. The records stay valid, since
 * PostgreSQL may still look at the last one.
 */
void
walspeed_window_clear(void)
{
	for (uint64 i = retired; i < examined; i++)
	{
		/*
		 * hand_out() has already awaited the reads of the record that is out.
		 */
		if (i > retired || !applying)
			walspeed_reads_await(slot_at(i));
		walspeed_reads_retire(slot_at(i));
	}
	examined = retired;
	walspeed_feed_stop();
}

/*
 * XLogPrefetcherBeginRead() calls this before it repositions the reader,
 * which discards the reader's records. That happens only before and after
 * redo.
 */
void
walspeed_window_reset(XLogReaderState *reader)
{
	Assert(!walspeed_running_window);
	if (applying)
		reader->latestPageTLI = latest_page_tli;
	applying = false;
	reported_records = retired = examined = admitted;
}
