/*-------------------------------------------------------------------------
 *
 * decoder.c
 *	  The helper that reads, checks and decodes WAL on another processor.
 *
 * decoder.h has the protocol, and feed.c its other end. Everything here runs in
 * the decoder, but for the setting up and the reset of shared memory.
 *
 * The decoder never reports bad WAL. It just finishes its grant, and the stock
 * reader then finds the same problem and treats it as stock does.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "pgstat.h"
#include "storage/fd.h"
#include "utils/pgstat_internal.h"
#include "walspeed/core/helpers.h"
#include "walspeed/core/injection.h"
#include "walspeed/core/settings.h"
#include "walspeed/core/shmem.h"
#include "walspeed/os/futex.h"
#include "walspeed/replay/records/decoder.h"
#include "walspeed/replay/records/wal_file.h"
#include "walspeed/replay/stats.h"
#include "walspeed/seams.h"

/* Publishing moves a cache line, and waking the other side costs far more. */
#define PUBLISH_BYTES (16 * 1024)
#define WAKE_BYTES (128 * 1024)

WalspeedDecoder *walspeed_decoder;

/*
 * The static variables are the decoder's, and last from one grant to the
 * next.
 */
static XLogReaderState *reader;
static WalspeedWalFile file;

/* The reader asked for a page and got none, as opposed to running out of room. */
static bool out_of_wal;

/* Records that the reader has queued, and those of them that it has reclaimed. */
static uint64 decoded;
static uint64 reclaimed;

static void
init_shmem(void *memory)
{
	if (!walspeed_replay_enabled)
		return;
	walspeed_decoder = walspeed_shmem_map("walspeed decoder", sizeof(WalspeedDecoder));
	pg_atomic_init_u32(&walspeed_decoder->started, 0);
	pg_atomic_init_u32(&walspeed_decoder->adopted, 0);
	walspeed_decoder_reset();
}

const WalspeedShmem walspeed_decoder_shmem = {
	.init = init_shmem,
};

/*
 * For the postmaster at startup, and for the startup process before it adopts
 * a decoder. No adopted decoder may be running, and none of its records may
 * be in use.
 */
void
walspeed_decoder_reset(void)
{
	pg_atomic_init_u32(&walspeed_decoder->granted, 0);
	pg_atomic_init_u32(&walspeed_decoder->revoked, 0);
	pg_atomic_init_u64(&walspeed_decoder->released, 0);
	pg_atomic_init_u32(&walspeed_decoder->starving, 0);
	pg_atomic_init_u64(&walspeed_decoder->produced, 0);
	pg_atomic_init_u32(&walspeed_decoder->finished, 0);
	walspeed_decoder->next_first = 0;
	pg_atomic_init_u64(&walspeed_decoder->wake_at, PG_UINT64_MAX);
}

static int
read_page(XLogReaderState *state, XLogRecPtr page, int needed, XLogRecPtr record, char *dst)
{
	instr_time	start = pgstat_prepare_io_time(track_wal_io_timing);
	bool		found;

	pgstat_report_wait_start(WAIT_EVENT_WAL_READ);
	found = walspeed_wal_file_read(&file, page, dst);
	pgstat_report_wait_end();
	if (!found)
	{
		out_of_wal = true;
		return XLREAD_FAIL;
	}

	/* Each page is a read, as it is for the startup process. */
	pgstat_count_io_op_time(IOOBJECT_WAL, IOCONTEXT_NORMAL, IOOP_READ, start, 1, XLOG_BLCKSZ);
	return XLOG_BLCKSZ;
}

static void
wake_consumer(void)
{
	/*
	 * Store "produced" or "finished" before loading "starving".
	 * wait_for_decoder() does the reverse, so one of us sees the other's
	 * store. Otherwise redo could sleep out its whole timeout with records
	 * ready.
	 */
	pg_memory_barrier();
	if (pg_atomic_read_u32(&walspeed_decoder->starving) != 0)
	{
		pg_atomic_write_u32(&walspeed_decoder->starving, 0);
		walspeed_futex_wake(&walspeed_decoder->starving, 1);
	}
}

/* Lets redo take the records before that count. */
static void
publish(uint64 count)
{
	/*
	 * Pairs with the second barrier in poll_decoder(). Without it, redo could
	 * see the count before the records and their offsets.
	 */
	pg_write_barrier();
	pg_atomic_write_u64(&walspeed_decoder->produced, count);
}

static bool
is_revoked(uint32 number)
{
	return pg_atomic_read_u32(&walspeed_decoder->revoked) == number;
}

/* Returns whether any space came free. */
static bool
reclaim(void)
{
	uint64		released;

	/*
	 * Pairs with the write in publish_released(). Without it, we could
	 * overwrite a record that redo is still reading.
	 */
	released = pg_atomic_read_membarrier_u64(&walspeed_decoder->released);
	Assert(released <= decoded);
	if (released <= reclaimed)
		return false;
	reclaimed = released;

	/*
	 * Releasing them one by one would fetch each back from the other
	 * processor.
	 */
	if (released == decoded)
	{
		reader->decode_queue_head = reader->decode_queue_tail = NULL;
		reader->decode_buffer_head = reader->decode_buffer_tail = reader->decode_buffer;
	}
	else
	{
		reader->decode_buffer_head = reader->decode_buffer + walspeed_decoder->offsets[released % WALSPEED_DECODER_RECORDS];
		reader->decode_queue_head = (DecodedXLogRecord *) reader->decode_buffer_head;
	}
	return true;
}

/*
 * Sleeps until half of the records are released, so that we are woken seldom.
 * Returns false if no room came free.
 */
static bool
wait_for_room(uint32 number)
{
	uint64		enough = reclaimed + (decoded - reclaimed + 1) / 2;

	if (reclaimed == decoded)
		return false;
	publish(decoded);
	wake_consumer();

	/*
	 * Store "wake_at" before loading "released". publish_released() does the
	 * reverse, so it wakes us or we see the room. Otherwise we could sleep
	 * while redo waits for us.
	 */
	pg_atomic_write_membarrier_u64(&walspeed_decoder->wake_at, enough);
	while (pg_atomic_read_u64(&walspeed_decoder->released) < enough && !is_revoked(number))
		walspeed_helper_sleep(-1);
	pg_atomic_write_u64(&walspeed_decoder->wake_at, PG_UINT64_MAX);
	return reclaim();
}

/* Returns the number of records, from all grants, that may be used. */
static uint64
decode(const WalspeedGrant *grant, uint32 number)
{
	XLogRecPtr	published_lsn = grant->next;
	XLogRecPtr	woken_lsn = grant->next;

	/*
	 * XLogBeginRead() would discard records that are still in use, and would
	 * not check the first record's link to the one before.
	 */
	XLogReaderResetError(reader);
	reader->readLen = 0;
	reader->seg.ws_segno = grant->segno;
	reader->system_identifier = grant->system_identifier;
	reader->DecodeRecPtr = grant->previous;
	reader->NextRecPtr = reader->EndRecPtr = grant->next;
	reader->latestPagePtr = InvalidXLogRecPtr;
	reader->latestPageTLI = grant->page_tli;
	reader->overwrittenRecPtr = InvalidXLogRecPtr;
	out_of_wal = false;

	for (;;)
	{
		DecodedXLogRecord *record = NULL;

		if (decoded - reclaimed < WALSPEED_DECODER_RECORDS)
			record = XLogReadAhead(reader, true);
		if (record == NULL)
		{
			if (out_of_wal || reader->errormsg_deferred || !wait_for_room(number) || is_revoked(number))
				return decoded;
			continue;
		}

		/*
		 * A record that does not fit the shared buffer ends the grant
		 * instead.
		 */
		Assert(!record->oversized);
		walspeed_decoder->offsets[decoded++ % WALSPEED_DECODER_RECORDS] = (char *) record - walspeed_decoder->buffer;

		/*
		 * Such a record needs state that only the stock reader has, so it is
		 * queued but not published.
		 */
		if (reader->latestPageTLI != grant->page_tli ||
			reader->overwrittenRecPtr != InvalidXLogRecPtr || walspeed_may_switch_timeline(record))
			return decoded - 1;

		if (record->next_lsn - published_lsn < PUBLISH_BYTES)
			continue;
		publish(decoded);
		published_lsn = record->next_lsn;
		if (record->next_lsn - woken_lsn < WAKE_BYTES)
			continue;
		wake_consumer();
		woken_lsn = record->next_lsn;
		if (is_revoked(number))
			return decoded;
	}
}

/*
 * Returns false unless the name still leads to the file that the stock reader
 * has open, since a restored segment may have replaced it. Any error is left
 * for the stock reader to report.
 */
static bool
open_file(const WalspeedGrant *grant)
{
	char		path[MAXPGPATH];
	struct stat status;

	XLogFilePath(path, grant->file_tli, grant->segno, wal_segment_size);
	file = (WalspeedWalFile)
	{
		BasicOpenFile(path, O_RDONLY), grant->file_tli, grant->segno, grant->limit
	};
	walspeed_wal_file_forget();
	return file.fd >= 0 && fstat(file.fd, &status) == 0 &&
		status.st_dev == grant->device && status.st_ino == grant->inode;
}

/*
 * core/helpers.c calls this in each new decoder, which thus asks to be
 * adopted.
 */
void
walspeed_decoder_begin(void)
{
	walspeed_report_own_errors(&walspeed_replay_stats->report);
	pg_atomic_fetch_add_u32(&walspeed_decoder->started, 1);
}

/*
 * core/helpers.c calls this in a loop. It decodes one whole grant, or returns
 * -1 to sleep until it is woken.
 */
long
walspeed_decoder_work(void)
{
	uint32		number;
	WalspeedGrant grant;

	/*
	 * Pairs with the write in adopt_decoder(), which follows the reset.
	 * Before that, the counters are our predecessor's.
	 */
	if (pg_atomic_read_membarrier_u32(&walspeed_decoder->adopted) != pg_atomic_read_u32(&walspeed_decoder->started))
		return -1;

	/*
	 * Pairs with the write in walspeed_feed_offer(), so that we copy this
	 * grant and not the last.
	 */
	number = pg_atomic_read_membarrier_u32(&walspeed_decoder->granted);
	if (number == pg_atomic_read_u32(&walspeed_decoder->finished))
		return -1;
	Assert(number == pg_atomic_read_u32(&walspeed_decoder->finished) + 1);
	grant = walspeed_decoder->grant;

	if (reader == NULL)
	{
		reader = XLogReaderAllocate(wal_segment_size, NULL, XL_ROUTINE(.page_read = read_page), NULL);
		if (reader == NULL)
			ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
		XLogReaderSetDecodeBuffer(reader, walspeed_decoder->buffer, WALSPEED_DECODER_BUFFER_SIZE);
	}
	if (open_file(&grant))
	{
		/* Redo may give up this grant, and be far past it when we go on. */
		WALSPEED_INJECTION_POINT("decoder-took-grant");
		publish(decode(&grant, number));
	}
	if (file.fd >= 0)
		close(file.fd);

	/*
	 * The barrier pairs with the first in poll_decoder() and with the read in
	 * walspeed_feed_offer(). Whoever sees the grant finished must also see
	 * its last count, and where the next one starts.
	 */
	walspeed_decoder->next_first = decoded;
	pg_atomic_write_membarrier_u32(&walspeed_decoder->finished, number);
	wake_consumer();

	/* Nothing else reports our reads to pg_stat_io before we exit. */
	pgstat_flush_io(true);
	return 0;
}
