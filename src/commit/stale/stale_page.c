/*-------------------------------------------------------------------------
 *
 * stale_page.c
 *	  Recognizes records that lie past the end of WAL.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog_internal.h"
#include "walspeed/commit/record_crc.h"
#include "walspeed/commit/stale/stale_page.h"

bool
walspeed_page_is_stale(const char *page, XLogRecPtr address, const WalspeedWalEnd *wal)
{
	const XLogPageHeaderData *header = (const XLogPageHeaderData *) page;
	uint32		offset = 0;

	if (address < wal->end)
		offset = wal->end - address;
	else if (header->xlp_magic == XLOG_PAGE_MAGIC && header->xlp_pageaddr == address)
	{
		/*
		 * Promotion recycles the old timeline's segments under the same
		 * numbers.
		 */
		return header->xlp_tli == wal->tli;
	}

	/* The sector with the header may be the one that was lost. */
	for (; offset + SizeOfXLogRecord <= XLOG_BLCKSZ; offset += MAXIMUM_ALIGNOF)
	{
		const XLogRecord *record = (const XLogRecord *) (page + offset);

		if (record->xl_prev >= wal->last_record && record->xl_prev < address + offset &&
			record->xl_tot_len >= SizeOfXLogRecord && record->xl_tot_len <= XLOG_BLCKSZ - offset &&
			EQ_CRC32C(walspeed_record_crc(record), record->xl_crc))
			return true;
	}
	return false;
}
