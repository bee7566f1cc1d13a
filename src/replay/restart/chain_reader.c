/*-------------------------------------------------------------------------
 *
 * chain_reader.c
 *	  Reads the records of a chain from pg_wal.
 *
 * A chain's records are scattered over all the WAL of the round, so PostgreSQL's
 * reader, which copies a whole page for each, would be several times as slow as
 * their redo. The analysis has validated the pages and the order of the records.
 * Here we only gather a record's bytes, check its CRC again, and have PostgreSQL
 * decode it.
 *
 * A process that rebuilds many pages maps the segments. A backend reads just the
 * bytes that it needs. For a few records that is cheaper than a mapping, a failure
 * is an ordinary error, and an idle session is left holding no segment.
 *
 * Each process has its own copy of the static variables.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "port/pg_bitutils.h"
#include "storage/fd.h"
#include "utils/memutils.h"
#include "utils/wait_event.h"
#include "walspeed/core/record_crc.h"
#include "walspeed/pool/prefetch.h"
#include "walspeed/replay/restart/chain_reader.h"

/* One read takes in further records while the gaps between them are this small. */
#define MAX_GAP (8 * 1024)
#define PIECE_SIZE (64 * 1024)

/* Most records end within this. */
#define USUAL_LENGTH 256

typedef struct Space
{
	char	   *start;
	Size		size;
} Space;

/* Copies, since the analysis may be writing to that cache line for each record. */
static XLogRecPtr round_start;
static XLogRecPtr round_end;

static XLogReaderState *reader;
static Space gathered;			/* a record that spans pages */
static Space decoded;
static XLogRecPtr images_lsn;	/* of the record there, if it can be used
								 * again */

/* While this is not NULL, it has the address of each segment, or NULL. */
static char **mappings;
static XLogSegNo first_mapped;
static int	num_mappings;

/* Otherwise one segment is open, and one piece of WAL is at hand. */
static int	open_fd = -1;
static XLogSegNo open_segno;
static Space piece;
static XLogRecPtr piece_start;
static XLogRecPtr piece_end;
static XLogRecPtr gathering_to; /* at or past the end of the record in hand */

static char *
space_for(Space *space, Size size)
{
	if (unlikely(space->size < size))
	{
		char	   *larger = MemoryContextAllocHuge(TopMemoryContext, size);

		if (space->start != NULL)
			pfree(space->start);
		*space = (Space)
		{
			larger, size
		};
	}
	return space->start;
}

static const char *
path_of(XLogSegNo segno)
{
	static char path[MAXPGPATH];

	XLogFilePath(path, walspeed_chains->tli, segno, wal_segment_size);
	return path;
}

/* The caller must close before its transaction ends, and after an error. */
void
walspeed_chain_reader_close(void)
{
	if (open_fd >= 0)
		close(open_fd);
	open_fd = -1;
	piece_start = piece_end = InvalidXLogRecPtr;
}

static void
open_segment(XLogSegNo segno)
{
	const char *path;

	if (open_fd >= 0 && open_segno == segno)
		return;
	walspeed_chain_reader_close();
	path = path_of(segno);
	open_fd = BasicOpenFile(path, O_RDONLY | O_CLOEXEC);
	open_segno = segno;
	if (open_fd < 0)
		ereport(ERROR, errcode_for_file_access(), errmsg("could not open file \"%s\": %m", path));
}

pg_noreturn static void
report_short(XLogSegNo segno)
{
	ereport(ERROR,
			errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("WAL segment \"%s\" has been cut short since recovery read it", path_of(segno)));
}

static pg_noinline char *
map_segment(XLogSegNo segno)
{
	struct stat status;
	char	   *start;

	open_segment(segno);
	if (fstat(open_fd, &status) == 0 && status.st_size < wal_segment_size)
		report_short(segno);
	start = mmap(NULL, wal_segment_size, PROT_READ, MAP_SHARED, open_fd, 0);
	if (start == MAP_FAILED)
		ereport(ERROR, errcode_for_file_access(), errmsg("could not map file \"%s\": %m", path_of(segno)));
	return start;
}

/* From now on, this process maps the segments of the round as it needs them. */
void
walspeed_chain_reader_map(void)
{
	XLogSegNo	first = walspeed_chains->start / wal_segment_size;
	int			count = walspeed_chains->end / wal_segment_size - first + 1;

	if (mappings != NULL && first_mapped == first && num_mappings == count)
		return;
	walspeed_chain_reader_unmap();
	mappings = MemoryContextAllocZero(TopMemoryContext, count * sizeof(char *));
	first_mapped = first;
	num_mappings = count;
}

/* A segment that is removed takes up space for as long as it is mapped. */
void
walspeed_chain_reader_unmap(void)
{
	if (mappings == NULL)
		return;
	for (int i = 0; i < num_mappings; i++)
		if (mappings[i] != NULL)
			munmap(mappings[i], wal_segment_size);
	pfree(mappings);
	mappings = NULL;
}

static inline XLogRecPtr
position_of(uint32 link)
{
	return round_start + (uint64) link * WALSPEED_LINK_UNIT;
}

/* Segments have a power of two as their size, and a division would show in profiles. */
static inline XLogSegNo
segment_of(XLogRecPtr position)
{
	return position >> pg_rightmost_one_pos32(wal_segment_size);
}

static inline int
links_in_cell(const WalspeedChainReader *chain)
{
	return Min(chain->index + chain->left, WALSPEED_LINKS_PER_CELL);
}

/* Reads from "start" to at least "end", and over any records that follow closely. */
static void
read_piece(const WalspeedChainReader *chain, XLogRecPtr start, XLogRecPtr end)
{
	XLogSegNo	segno = segment_of(start);
	XLogRecPtr	limit = Min(start + PIECE_SIZE, (segno + 1) * wal_segment_size);
	XLogRecPtr	wanted = Max(Max(end, gathering_to), start + USUAL_LENGTH);
	ssize_t		got;

	for (int i = chain->index; i < links_in_cell(chain) && position_of(chain->cell->links[i]) < wanted + MAX_GAP; i++)
		wanted = Max(wanted, position_of(chain->cell->links[i]) + USUAL_LENGTH);

	open_segment(segno);
	piece_start = piece_end = InvalidXLogRecPtr;
	space_for(&piece, PIECE_SIZE);
	pgstat_report_wait_start(WAIT_EVENT_WAL_READ);
	got = pg_pread(open_fd, piece.start, Min(wanted, limit) - start, XLogSegmentOffset(start, wal_segment_size));
	pgstat_report_wait_end();
	if (got < 0)
		ereport(ERROR, errcode_for_file_access(), errmsg("could not read file \"%s\": %m", path_of(segno)));
	if (start + got < end)
		report_short(segno);
	piece_start = start;
	piece_end = start + got;
}

/* Returns bytes that lie on one page of WAL. They last until the next call. */
static inline char *
bytes_at(const WalspeedChainReader *chain, XLogRecPtr start, uint32 count)
{
	if (mappings != NULL)
	{
		char	  **mapping = &mappings[segment_of(start) - first_mapped];

		if (unlikely(*mapping == NULL))
			*mapping = map_segment(segment_of(start));
		return *mapping + XLogSegmentOffset(start, wal_segment_size);
	}
	if (start < piece_start || start + count > piece_end)
		read_piece(chain, start, start + count);
	return piece.start + (start - piece_start);
}

/* Each record is a miss of the processor's cache, so let those of a cell overlap. */
static void
warm_cell(const WalspeedChainReader *chain)
{
	for (int i = 0; mappings != NULL && i < links_in_cell(chain); i++)
	{
		XLogRecPtr	position = position_of(chain->cell->links[i]);
		const char *mapping = mappings[segment_of(position) - first_mapped];

		if (mapping != NULL)
		{
			walspeed_warm_line(mapping + XLogSegmentOffset(position, wal_segment_size));
			walspeed_warm_line(mapping + XLogSegmentOffset(position + WALSPEED_CACHE_LINE, wal_segment_size));
		}
	}
	walspeed_warm_line(walspeed_cell(chain->cell->next));
}

pg_noreturn static void
report_changed(XLogRecPtr lsn)
{
	ereport(ERROR,
			errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("the WAL record at %X/%X in \"%s\" has been damaged since recovery read it",
				   LSN_FORMAT_ARGS(lsn), path_of(segment_of(lsn))),
			errhint("Restore that segment from the archive or a standby, and check the storage."));
}

/* Returns the record in one piece, and where it ends, which redo makes a page's LSN. */
static inline XLogRecord *
gather(const WalspeedChainReader *chain, XLogRecPtr lsn, XLogRecPtr *end)
{
	XLogRecPtr	at = lsn;
	uint32		length;
	char	   *whole;

	/* The length comes first, and is never split. */
	gathering_to = InvalidXLogRecPtr;
	length = *(uint32 *) bytes_at(chain, lsn, sizeof(uint32));
	if (length < SizeOfXLogRecord || lsn + length > round_end)
		report_changed(lsn);
	if (lsn % XLOG_BLCKSZ + length <= XLOG_BLCKSZ)
	{
		*end = lsn + MAXALIGN(length);
		return (XLogRecord *) bytes_at(chain, lsn, length);
	}

	gathering_to = lsn + length + (length / XLOG_BLCKSZ + 2) * SizeOfXLogLongPHD;
	whole = space_for(&gathered, Max(length, 2 * BLCKSZ));
	for (uint32 done = 0, count; done < length; done += count, at += count)
	{
		if (at % XLOG_BLCKSZ == 0)
			at += XLogSegmentOffset(at, wal_segment_size) == 0 ? SizeOfXLogLongPHD : SizeOfXLogShortPHD;
		count = Min(length - done, XLOG_BLCKSZ - at % XLOG_BLCKSZ);
		if (at + count > round_end)
			report_changed(lsn);
		memcpy(whole + done, bytes_at(chain, at, count), count);
	}
	*end = MAXALIGN64(at);
	return (XLogRecord *) whole;
}

/* A process reads one chain at a time. */
WalspeedChainReader
walspeed_chain_read(const WalspeedChain *chain)
{
	WalspeedChainReader place = {walspeed_cell(chain->first), 0, chain->length};

	round_start = walspeed_chains->start;
	round_end = walspeed_chains->end;
	if (unlikely(reader == NULL))
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		reader = XLogReaderAllocate(wal_segment_size, NULL, XL_ROUTINE(.page_read = NULL), NULL);
		MemoryContextSwitchTo(caller);
		if (reader == NULL)
			ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	}
	return place;
}

/*
 * Returns a reader that has just read the next record, or NULL after the last.
 * It lasts until the next call. The caller may change it, unless it is only images.
 */
XLogReaderState *
walspeed_chain_next(WalspeedChainReader *chain)
{
	XLogRecord *record;
	XLogRecPtr	lsn;
	char	   *message;

	if (chain->left == 0)
		return NULL;
	if (chain->index == WALSPEED_LINKS_PER_CELL)
	{
		chain->cell = walspeed_cell(chain->cell->next);
		chain->index = 0;
	}
	if (chain->index == 0)
		warm_cell(chain);
	lsn = position_of(chain->cell->links[chain->index++]);
	chain->left--;

	/*
	 * A bulk load logs 32 pages in a record, and those are rebuilt one after
	 * another.
	 */
	if (lsn == images_lsn)
		return reader;
	images_lsn = InvalidXLogRecPtr;

	record = gather(chain, lsn, &reader->EndRecPtr);
	reader->ReadRecPtr = lsn;
	reader->record = (DecodedXLogRecord *) space_for(&decoded, DecodeXLogRecordRequiredSpace(Max(record->xl_tot_len, 2 * BLCKSZ)));
	if (!EQ_CRC32C(walspeed_record_crc(record), record->xl_crc) ||
		!DecodeXLogRecord(reader, reader->record, record, lsn, &message))
		report_changed(lsn);
	reader->record->next_lsn = reader->EndRecPtr;
	if (XLogRecGetRmid(reader) == RM_XLOG_ID)
		images_lsn = lsn;
	return reader;
}
