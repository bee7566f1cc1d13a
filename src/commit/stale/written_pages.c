/*-------------------------------------------------------------------------
 *
 * written_pages.c
 *	  Looks for a data page that is ahead of the end of WAL.
 *
 * A buffer is written only after WAL is durable up to its LSN. To read every page
 * of the cluster would take too long, but the stale records name the pages that
 * could be ahead.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "access/xlog_internal.h"
#include "storage/bufpage.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/stale/records.h"
#include "walspeed/commit/stale/written_pages.h"
#include "walspeed/os/file.h"

/* Bounds what the search adds to a recovery on a cold disk. */
#define MAX_READS 1000

typedef struct Search
{
	const WalspeedSurvey *survey;
	WalspeedWrittenPage *page;	/* the last one read */
	int			reads;
	bool		found;
} Search;

/* Returns zero if the page does not exist, or cannot be read. */
static XLogRecPtr
read_lsn(const char *relation, BlockNumber block)
{
	char		path[MAXPGPATH];
	PageHeaderData header;
	int			fd;

	if (block < RELSEG_SIZE)
		strlcpy(path, relation, sizeof(path));
	else
		snprintf(path, sizeof(path), "%s.%u", relation, block / RELSEG_SIZE);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0 ||
		!walspeed_close_after(fd, walspeed_read_all(fd, &header, SizeOfPageHeaderData,
													(uint64) (block % RELSEG_SIZE) * BLCKSZ)))
		return InvalidXLogRecPtr;
	return PageXLogRecPtrGet(header.pd_lsn);
}

static void
try_pages_of(Search *search, XLogReaderState *record)
{
	WalspeedWrittenPage *page = search->page;

	/*
	 * An index build logs images of its pages, and writes them around the
	 * buffers with no flush of WAL. An extension might do the same.
	 */
	if (XLogRecGetRmid(record) == RM_XLOG_ID || !RmgrIdIsBuiltin(XLogRecGetRmid(record)) ||
		record->EndRecPtr <= search->survey->wal.end)
		return;

	for (int id = 0; id <= XLogRecMaxBlockId(record) && !search->found; id++)
	{
		RelFileLocator file;
		ForkNumber	fork;
		BlockNumber block;
		RelPathStr	relation;

		if (!XLogRecGetBlockTagExtended(record, id, &file, &fork, &block, NULL))
			continue;
		relation = relpathperm(file, fork);
		if (search->reads == 0 || block != page->block || strcmp(relation.str, page->relation.str) != 0)
		{
			page->relation = relation;
			page->block = block;
			page->lsn = read_lsn(relation.str, block);
			search->reads++;
		}

		/*
		 * An LSN where there is no WAL is a corrupt page's, and proves
		 * nothing.
		 */
		search->found = page->lsn >= record->EndRecPtr && page->lsn <= search->survey->stale_upto;
	}
}

static bool
goes_on(const Search *search)
{
	return !search->found && search->reads < MAX_READS;
}

/* Tries a run of records, and returns the next place at which to look for one. */
static XLogRecPtr
try_records(Search *search, XLogRecPtr from)
{
	const WalspeedWalEnd *wal = &search->survey->wal;
	XLogRecPtr	next = from + MAXIMUM_ALIGNOF;
	WalspeedRecords records;
	char	   *message;

	walspeed_records_open(&records, wal);
	XLogBeginRead(records.reader, from);
	while (goes_on(search) && XLogReadRecord(records.reader, &message) != NULL &&
		   records.reader->latestPageTLI == wal->tli)
	{
		try_pages_of(search, records.reader);
		next = records.reader->EndRecPtr;
	}
	walspeed_records_close(&records);
	return next;
}

bool
walspeed_find_written_page(const WalspeedSurvey *survey, WalspeedWrittenPage *page)
{
	const WalspeedWalEnd *wal = &survey->wal;
	Search		search = {survey, page};
	XLogRecPtr	at = wal->end;

	while (at < survey->stale_upto && goes_on(&search))
	{
		XLogRecPtr	address = walspeed_round_down(at, XLOG_BLCKSZ);
		PGAlignedXLogBlock wal_page;

		if (walspeed_segment_file_page(wal, address, wal_page.data) &&
			walspeed_page_is_stamped(wal_page.data, address, wal))
		{
			at = Max(at, address + XLogPageHeaderSize((XLogPageHeader) wal_page.data));
			while (at + SizeOfXLogRecord <= address + XLOG_BLCKSZ && goes_on(&search))
			{
				if (walspeed_record_is_plausible(wal_page.data + (at - address), at, wal))
					at = try_records(&search, at);
				else
					at += MAXIMUM_ALIGNOF;
			}
		}
		at = Max(at, address + XLOG_BLCKSZ);
	}
	return search.found;
}
