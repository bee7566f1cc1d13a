/*-------------------------------------------------------------------------
 *
 * scrub.c
 *	  Erases what lies past the end of WAL, before new WAL is written.
 *
 * Recovery stops at the first hole, and leaves later records on disk. Nothing in
 * a record tells which run of the server wrote it. If new WAL came to end just
 * where one of them starts, the next recovery would replay it, and a transaction
 * that was rolled back would return.
 *
 * An engine writes at most WALSPEED_WRITE_WINDOW past durable WAL, so that much
 * is always erased. A damaged sector can leave far more behind; the range grows
 * for as long as records turn up.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "utils/memutils.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/stale/salvage.h"
#include "walspeed/commit/segment.h"
#include "walspeed/commit/stale/segment_file.h"
#include "walspeed/core/settings.h"
#include "walspeed/core/stats.h"
#include "walspeed/seams.h"

/* Divides every segment size. */
#define CHUNK_BYTES WalSegMinSize

/* After a crash, the first page of this many more chunks is tried, to see past a long hole. */
#define SAMPLED_CHUNKS 64

typedef struct Scrub
{
	WalspeedWalEnd wal;
	char	   *chunk;
	XLogRecPtr	records_upto;	/* the end of the last page with stale records */
	XLogRecPtr	nonzero_upto;	/* likewise, with anything at all */
} Scrub;

static XLogRecPtr
scrub_limit(const Scrub *scrub)
{
	return walspeed_round_up(Max(scrub->wal.end, scrub->records_upto) + WALSPEED_WRITE_WINDOW,
							 XLOG_BLCKSZ);
}

/* Reads into the chunk. The mark of a blank segment reads as zeros. */
static void
read_chunk(Scrub *scrub, WalspeedSegmentFile *file, XLogRecPtr from, Size size)
{
	walspeed_segment_file_read(file, scrub->chunk, from, size);
	if (from % wal_segment_size == 0)
		walspeed_segment_mark_blank(scrub->chunk, false);
}

/* Looks at whole pages within one chunk. */
static void
examine(Scrub *scrub, XLogRecPtr from, XLogRecPtr upto)
{
	WalspeedSegmentFile file;

	if (!walspeed_segment_file_open(&file, XLOGDIR, scrub->wal.tli, from, O_RDONLY))
		return;
	read_chunk(scrub, &file, from, upto - from);
	walspeed_segment_file_close(&file, false);

	for (XLogRecPtr at = from; at < upto; at += XLOG_BLCKSZ)
	{
		const char *page = scrub->chunk + (at - from);
		uint32		valid = at < scrub->wal.end ? scrub->wal.end - at : 0;

		if (pg_memory_is_all_zeros(page + valid, XLOG_BLCKSZ - valid))
			continue;
		scrub->nonzero_upto = Max(scrub->nonzero_upto, at + XLOG_BLCKSZ);
		if (walspeed_page_is_stale(page, at, &scrub->wal))
			scrub->records_upto = Max(scrub->records_upto, at + XLOG_BLCKSZ);
	}
}

/* Reads everything that is to be erased, so that a bad block stops us first. */
static void
survey(Scrub *scrub, int samples)
{
	XLogRecPtr	at = walspeed_round_down(scrub->wal.end, XLOG_BLCKSZ);

	while (at < scrub_limit(scrub))
	{
		XLogRecPtr	from = at;

		at = walspeed_unit_end(at, CHUNK_BYTES);
		examine(scrub, from, at);

		/* A find moves the limit, and the survey goes on. */
		for (int i = 0; i < samples && at >= scrub_limit(scrub); i++)
			examine(scrub, at + i * CHUNK_BYTES, at + i * CHUNK_BYTES + XLOG_BLCKSZ);
	}
}

/* Zeroes a range of one segment, and returns how much had to be written. */
static uint64
erase(Scrub *scrub, XLogRecPtr from, XLogRecPtr upto)
{
	WalspeedSegmentFile file;
	uint64		erased = 0;

	if (!walspeed_segment_file_open(&file, XLOGDIR, scrub->wal.tli, from, O_RDWR))
		return 0;
	while (from < upto)
	{
		Size		size = Min(upto, walspeed_unit_end(from, CHUNK_BYTES)) - from;

		read_chunk(scrub, &file, from, size);
		if (!pg_memory_is_all_zeros(scrub->chunk, size))
		{
			memset(scrub->chunk, 0, size);
			if (from % wal_segment_size == 0)
				walspeed_segment_mark_blank(scrub->chunk, true);
			walspeed_segment_file_write(&file, scrub->chunk, from, size);
			erased += size;
		}
		from += size;
	}
	walspeed_segment_file_close(&file, !WALSPEED_FAULT(NO_SCRUB_FLUSH));
	return erased;
}

/* Direct writes would have to evict what we have read, one commit at a time. */
static void
drop_from_cache(const Scrub *scrub)
{
	WalspeedSegmentFile file;

	for (XLogRecPtr at = scrub->wal.end; at < scrub_limit(scrub); at = walspeed_unit_end(at, wal_segment_size))
	{
		if (!walspeed_segment_file_open(&file, XLOGDIR, scrub->wal.tli, at, O_RDONLY))
			continue;
		(void) posix_fadvise(file.fd, XLogSegmentOffset(at, wal_segment_size), 0, POSIX_FADV_DONTNEED);
		walspeed_segment_file_close(&file, false);
	}
}

/* A segment that had been finished is unfinished again, and not for the archive yet. */
static void
withdraw_from_archiver(TimeLineID tli, XLogRecPtr position)
{
	char		name[MAXFNAMELEN];
	char		path[MAXPGPATH];

	XLogFileName(name, tli, position / wal_segment_size, wal_segment_size);
	StatusFilePath(path, name, ".ready");
	if (access(path, F_OK) == 0)
		durable_unlink(path, FATAL);
}

/*
 * "end" is where new WAL will go, on timeline "tli". If a record was cut short,
 * its first pages lie before that and stay: they may have been shipped. Older
 * timelines stay too: their later WAL is valid, and may not be archived yet.
 */
void
walspeed_scrub(XLogRecPtr last_record, XLogRecPtr end, TimeLineID tli, bool crashed)
{
	Scrub		scrub = {.wal = {.tli = tli,.last_record = last_record,.end = end}};
	XLogRecPtr	upto;

	if (IsBootstrapProcessingMode() || WALSPEED_FAULT(NO_SCRUB))
		return;

	scrub.chunk = palloc(CHUNK_BYTES);
	survey(&scrub, crashed ? SAMPLED_CHUNKS : 0);

	if (scrub.records_upto > 0)
	{
		const char *directory = walspeed_salvage(&scrub.wal, scrub.records_upto);

		ereport(LOG,
				errmsg("walspeed: saved stale WAL records between %X/%X and %X/%X in \"%s\"",
					   LSN_FORMAT_ARGS(end), LSN_FORMAT_ARGS(scrub.records_upto), directory),
				errdetail("They lie past the end of valid WAL and are being erased from \"%s\". After a power failure they are writes that were never acknowledged; after damage to the storage they may be commits.",
						  XLOGDIR),
				errhint("Examine the copy with pg_waldump if the storage is in doubt. Otherwise it can be deleted."));
	}

	/*
	 * Backwards, so that a crash leaves no long hole for the next survey to
	 * stop at.
	 */
	for (upto = Min(scrub.nonzero_upto, scrub_limit(&scrub)); upto > end;)
	{
		XLogRecPtr	from = Max(end, walspeed_round_down(upto - 1, Min(wal_segment_size, WALSPEED_WRITE_WINDOW)));

		withdraw_from_archiver(tli, from);
		walspeed_count(WALSPEED_STALE_BYTES_ERASED, erase(&scrub, from, upto));
		upto = from;
	}
	if (walspeed_engine_bypasses_cache() && !WALSPEED_FAULT(NO_SCRUB_FLUSH))
		drop_from_cache(&scrub);
	pfree(scrub.chunk);
}
