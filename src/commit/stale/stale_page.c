/*-------------------------------------------------------------------------
 *
 * stale_page.c
 *	  Recognizes WAL that lies past the place where recovery stopped.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog_internal.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/stale/stale_page.h"
#include "walspeed/core/record_crc.h"

static bool
has_address(const char *page, XLogRecPtr address)
{
	const XLogPageHeaderData *header = (const XLogPageHeaderData *) page;

	return header->xlp_magic == XLOG_PAGE_MAGIC && header->xlp_pageaddr == address;
}

/* Promotion recycles the old timeline's segments under the same numbers. */
bool
walspeed_page_is_stamped(const char *page, XLogRecPtr address, const WalspeedWalEnd *wal)
{
	return has_address(page, address) && ((const XLogPageHeaderData *) page)->xlp_tli == wal->tli;
}

bool
walspeed_record_is_plausible(const char *header, XLogRecPtr address, const WalspeedWalEnd *wal)
{
	const XLogRecord *record = (const XLogRecord *) header;

	return record->xl_prev >= wal->last_record && record->xl_prev < address &&
		record->xl_tot_len >= SizeOfXLogRecord;
}

bool
walspeed_page_is_stale(const char *page, XLogRecPtr address, const WalspeedWalEnd *wal)
{
	uint32		offset = 0;

	if (address < wal->end)
		offset = wal->end - address;
	else if (has_address(page, address))
		return walspeed_page_is_stamped(page, address, wal);

	/* The sector with the header may be the one that was lost. */
	for (; offset + SizeOfXLogRecord <= XLOG_BLCKSZ; offset += MAXIMUM_ALIGNOF)
	{
		const XLogRecord *record = (const XLogRecord *) (page + offset);

		if (walspeed_record_is_plausible(page + offset, address + offset, wal) &&
			record->xl_tot_len <= XLOG_BLCKSZ - offset &&
			EQ_CRC32C(walspeed_record_crc(record), record->xl_crc))
			return true;
	}
	return false;
}

/*
 * Nothing tells who wrote the page, so the weaker of two guarantees holds. An
 * engine writes no page that starts WALSPEED_MAX_WRITE_AHEAD past durable WAL.
 * PostgreSQL's own code syncs each segment before it writes to the next.
 */
XLogRecPtr
walspeed_durable_before_page(XLogRecPtr address, uint32 segment_size)
{
	XLogRecPtr	under_engine = address - Min(address, WALSPEED_MAX_WRITE_AHEAD);

	return Min(under_engine, walspeed_round_down(address, segment_size));
}
