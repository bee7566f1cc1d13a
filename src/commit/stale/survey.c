/*-------------------------------------------------------------------------
 *
 * survey.c
 *	  Finds out what lies past the end of WAL.
 *
 * An engine writes at most WALSPEED_MAX_WRITE_AHEAD past durable WAL, so that much
 * is always read. Damage can leave far more behind, so the range grows for as
 * long as records turn up.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include "access/xlog_internal.h"
#include "common/int.h"
#include "utils/memutils.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/stale/segment_file.h"
#include "walspeed/commit/stale/survey.h"

/* Divides every segment size. */
#define CHUNK_BYTES WalSegMinSize

/* To see past a hole, the first page of this many more chunks is tried. */
#define SAMPLED_CHUNKS 64

/* After those, the step from one tried segment to the next grows by one in this many. */
#define SEGMENT_SPARSENESS 16

typedef struct Surveyor
{
	WalspeedSurvey found;
	char	   *chunk;
	XLogSegNo	foreign;		/* the latest segment seen to be another
								 * cluster's */
} Surveyor;

static void
note_stale(WalspeedSurvey *found, XLogRecPtr page_end)
{
	found->stale_upto = Max(found->stale_upto, page_end);
	found->limit = Max(found->limit, page_end + WALSPEED_MAX_WRITE_AHEAD);
}

static void
examine_page(Surveyor *surveyor, char *page, XLogRecPtr address)
{
	WalspeedSurvey *found = &surveyor->found;
	const WalspeedWalEnd *wal = &found->wal;
	XLogSegNo	segno = address / wal->segment_size;
	uint32		valid = address < wal->end ? wal->end - address : 0;
	bool		stamped = valid == 0 && walspeed_page_is_stamped(page, address, wal);

	if (address % wal->segment_size == 0)
	{
		XLogLongPageHeader header = (XLogLongPageHeader) page;

		if (stamped && header->xlp_sysid != wal->system_identifier &&
			header->xlp_xlog_blcksz == XLOG_BLCKSZ)
			surveyor->foreign = segno;

		/* A blank segment has this field set, and nothing else. */
		header->xlp_seg_size = 0;
	}

	if (pg_memory_is_all_zeros(page + valid, XLOG_BLCKSZ - valid))
		return;
	found->dirty_upto = address + XLOG_BLCKSZ;
	if (walspeed_page_is_stale(page, address, wal))
		note_stale(found, address + XLOG_BLCKSZ);
	if (stamped && segno != surveyor->foreign)
		found->stamped_upto = address + XLOG_BLCKSZ;
}

/* Looks at whole pages within one chunk. */
static void
examine_chunk(Surveyor *surveyor, XLogRecPtr from, XLogRecPtr upto)
{
	WalspeedSurvey *found = &surveyor->found;
	WalspeedSegmentFile file;
	bool		whole;

	if (!walspeed_segment_file_open(&file, XLOGDIR, &found->wal, from, O_RDONLY))
	{
		if (errno != ENOENT)
			found->dirty_upto = found->unreadable_upto = upto;
		return;
	}

	whole = walspeed_segment_file_read(&file, surveyor->chunk, from, upto - from);
	for (XLogRecPtr at = from; at < upto; at += XLOG_BLCKSZ)
	{
		char	   *page = surveyor->chunk + (at - from);

		if (whole || walspeed_segment_file_read(&file, page, at, XLOG_BLCKSZ))
			examine_page(surveyor, page, at);
		else
			found->dirty_upto = found->unreadable_upto = at + XLOG_BLCKSZ;
	}
	close(file.fd);
}

/* A find moves the limit. */
static bool
try_page(Surveyor *surveyor, XLogRecPtr address)
{
	WalspeedSurvey *found = &surveyor->found;

	if (!walspeed_segment_file_page(&found->wal, address, surveyor->chunk) ||
		!walspeed_page_is_stamped(surveyor->chunk, address, &found->wal))
		return false;
	note_stale(found, address + XLOG_BLCKSZ);
	return true;
}

static int
compare_positions(const void *a, const void *b)
{
	return pg_cmp_u64(*(const XLogRecPtr *) a, *(const XLogRecPtr *) b);
}

/* Gives the starts of this timeline's segments from "from" on, in order. */
static int
list_segments(const WalspeedWalEnd *wal, XLogRecPtr from, XLogRecPtr **starts)
{
	DIR		   *directory = opendir(XLOGDIR);
	struct dirent *entry;
	int			capacity = 64;
	int			count = 0;

	*starts = palloc_array(XLogRecPtr, capacity);
	if (directory == NULL)
		return 0;
	while ((entry = readdir(directory)) != NULL)
	{
		TimeLineID	tli;
		XLogSegNo	segno;

		if (!IsXLogFileName(entry->d_name))
			continue;
		XLogFromFileName(entry->d_name, &tli, &segno, wal->segment_size);
		if (tli != wal->tli || segno * wal->segment_size < from)
			continue;
		if (count == capacity)
			*starts = repalloc_array(*starts, XLogRecPtr, capacity *= 2);
		(*starts)[count++] = segno * wal->segment_size;
	}
	closedir(directory);
	qsort(*starts, count, sizeof(XLogRecPtr), compare_positions);
	return count;
}

/*
 * Thousands of recycled segments may lie ahead, and to read from each would
 * make every recovery slower than stock's. So the tries grow ever sparser.
 */
static void
look_past_hole(Surveyor *surveyor, XLogRecPtr from)
{
	XLogRecPtr *starts;
	int			count;

	for (int i = 0; i < SAMPLED_CHUNKS; i++, from += CHUNK_BYTES)
		if (try_page(surveyor, from))
			return;

	count = list_segments(&surveyor->found.wal, from, &starts);
	for (int i = 0; i < count && !try_page(surveyor, starts[i]);)
		i += 1 + i / SEGMENT_SPARSENESS;
	pfree(starts);
}

WalspeedSurvey
walspeed_survey(const WalspeedWalEnd *wal, bool far)
{
	Surveyor	surveyor = {.found.wal = *wal,.chunk = palloc(CHUNK_BYTES)};
	XLogRecPtr	at = walspeed_round_down(wal->end, XLOG_BLCKSZ);

	surveyor.found.limit = wal->end + WALSPEED_MAX_WRITE_AHEAD;
	while (at < surveyor.found.limit)
	{
		XLogRecPtr	from = at;

		at = walspeed_unit_end(at, CHUNK_BYTES);
		examine_chunk(&surveyor, from, at);
		if (far && at >= surveyor.found.limit)
			look_past_hole(&surveyor, at);
	}
	surveyor.found.limit = at;
	pfree(surveyor.chunk);
	return surveyor.found;
}
