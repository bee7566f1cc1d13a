/*-------------------------------------------------------------------------
 *
 * xlog_access.c
 *	  What engines may do with the state that is private to xlog.c.
 *
 * This file is included at the end of xlog.c, not compiled on its own.
 *
 *-------------------------------------------------------------------------
 */
#include "walspeed/commit/padding.h"
#include "walspeed/commit/stream/fork_point.h"
#include "walspeed/commit/xlog_access.h"

XLogRecPtr
walspeed_xlog_insert_end(void)
{
	uint64		bytepos;

	SpinLockAcquire(&XLogCtl->Insert.insertpos_lck);
	bytepos = XLogCtl->Insert.CurrBytePos;
	SpinLockRelease(&XLogCtl->Insert.insertpos_lck);
	return XLogBytePosToEndRecPtr(bytepos);
}

XLogRecPtr
walspeed_xlog_flushed(void)
{
	RefreshXLogWriteResult(LogwrtResult);
	return LogwrtResult.Flush;
}

XLogRecPtr
walspeed_xlog_min_recovery_point(void)
{
	XLogRecPtr	point;

	LWLockAcquire(ControlFileLock, LW_SHARED);
	point = ControlFile->minRecoveryPoint;
	LWLockRelease(ControlFileLock);
	return point;
}

XLogRecPtr
walspeed_xlog_wait_insertions(XLogRecPtr upto)
{
	return WaitXLogInsertionsToFinish(upto);
}

char *
walspeed_xlog_buffer(XLogRecPtr ptr, Size *contiguous)
{
	int			idx = XLogRecPtrToBufIdx(ptr);
	Size		offset = (Size) idx * XLOG_BLCKSZ + ptr % XLOG_BLCKSZ;

	if (pg_atomic_read_u64(&XLogCtl->xlblocks[idx]) != ptr - ptr % XLOG_BLCKSZ + XLOG_BLCKSZ)
		elog(PANIC, "WAL at %X/%X is not in the buffers", LSN_FORMAT_ARGS(ptr));
	*contiguous = (Size) (XLogCtl->XLogCacheBlck + 1) * XLOG_BLCKSZ - offset;
	return XLogCtl->pages + offset;
}

/*
 * The write position goes first, because readers rely on never seeing it
 * behind the flush position. Each advance is a full barrier, which pairs with
 * the read barrier in RefreshXLogWriteResult(). The second also pairs with
 * walspeed_helper_doze() in the worker.
 */
void
walspeed_xlog_publish(XLogRecPtr upto)
{
	Assert(upto <= pg_atomic_read_u64(&XLogCtl->logInsertResult));
	pg_atomic_monotonic_advance_u64(&XLogCtl->logWriteResult, upto);
	pg_atomic_monotonic_advance_u64(&XLogCtl->logFlushResult, upto);
}

/*
 * Marks every WAL buffer as empty. The last page of recovery would otherwise
 * stay valid there while newer records go to the file, and WAL senders would
 * ship its zeros in their place.
 */
void
walspeed_xlog_forget_buffers(void)
{
	for (int i = 0; i <= XLogCtl->XLogCacheBlck; i++)
		pg_atomic_write_u64(&XLogCtl->xlblocks[i], InvalidXLogRecPtr);
}

void
walspeed_xlog_advertise(XLogRecPtr progress)
{
	WALInsertLockUpdateInsertingAt(progress);
}

/*
 * Writes the header that AdvanceXLInsertBuffer() would, and nothing else:
 * another inserter may already be storing what follows it.
 */
void
walspeed_xlog_stamp_page(char *page, XLogRecPtr address)
{
	XLogLongPageHeaderData header;

	memset(&header, 0, sizeof(header));
	header.std.xlp_magic = XLOG_PAGE_MAGIC;
	header.std.xlp_info = (XLogCtl->Insert.runningBackups == 0 ? XLP_BKP_REMOVABLE : 0) |
		(address % wal_segment_size == 0 ? XLP_LONG_HEADER : 0);
	header.std.xlp_tli = XLogCtl->InsertTimeLineID;
	header.std.xlp_pageaddr = address;
	header.xlp_sysid = GetSystemIdentifier();
	header.xlp_seg_size = wal_segment_size;
	header.xlp_xlog_blcksz = XLOG_BLCKSZ;
	memcpy(page, &header, XLogPageHeaderSize(&header.std));
}

/* Archiving, archive_timeout and max_wal_size all hang on this. */
void
walspeed_xlog_finish_segment(XLogSegNo segno, TimeLineID tli)
{
	if (XLogArchivingActive())
		XLogArchiveNotifySeg(segno, tli);

	LWLockAcquire(WALWriteLock, LW_EXCLUSIVE);
	XLogCtl->lastSegSwitchTime = (pg_time_t) time(NULL);
	XLogSegNoOffsetToRecPtr(segno + 1, 0, wal_segment_size, XLogCtl->lastSegSwitchLSN);
	LWLockRelease(WALWriteLock);

	(void) GetRedoRecPtr();		/* the test reads this process's copy */
	if (XLogCheckpointNeeded(segno))
		RequestCheckpoint(CHECKPOINT_CAUSE_XLOG);
}

/*
 * The WAL writer initializes buffers ahead of the inserters with this. Stock
 * takes every written one; half are left here for readers, who may not find
 * that WAL in the page cache.
 */
void
walspeed_xlog_prepare_buffers(void)
{
	Size		half = (Size) (XLogCtl->XLogCacheBlck + 1) / 2 * XLOG_BLCKSZ;

	AdvanceXLInsertBuffer(walspeed_xlog_flushed() + half, XLogCtl->InsertTimeLineID, false);
}

/*
 * Closes the segment that XLogWrite() has open in this process, if any. The
 * checkpointer may have one from the end of recovery, which would keep its
 * space in use long after it was removed.
 */
void
walspeed_xlog_close_stock_file(void)
{
	if (openLogFile >= 0)
		XLogFileClose();
}

/*
 * Durably names a finished file, unless the segment exists or recovery forbids
 * it. The worker calls this, and waits here for ControlFileLock.
 */
bool
walspeed_xlog_install_segment(XLogSegNo segno, TimeLineID tli, char *tmppath)
{
	return InstallXLogFileSegment(&segno, tmppath, true, segno, tli);
}

/*
 * Ends WAL on a block boundary at or before "limit", with a no-op record of at
 * most max_bytes. Returns the boundary, or InvalidXLogRecPtr if none is in reach.
 *
 * The caller holds no insertion lock. "padded" is set to the record's size, which
 * is 0 if WAL already ends on a boundary.
 *
 * XLogInsert() will not do. The size has to be chosen under the same spinlock
 * as the position, and the caller is in the middle of a commit that still needs
 * XactLastRecEnd and ProcLastRecPtr.
 */
XLogRecPtr
walspeed_xlog_pad(uint32 block_size, uint32 max_bytes, XLogRecPtr limit, uint32 *padded)
{
	static PGAlignedXLogBlock space;
	XLogCtlInsert *Insert = &XLogCtl->Insert;
	XLogRecPtr	start;
	uint64		prevbytepos;
	int			size;
	bool		fits;

	WALInsertLockAcquire();
	SpinLockAcquire(&Insert->insertpos_lck);
	start = XLogBytePosToEndRecPtr(Insert->CurrBytePos);
	prevbytepos = Insert->PrevBytePos;
	size = walspeed_padding_size(start, block_size);
	fits = size >= 0 && size <= max_bytes && start + size <= limit;
	*padded = fits ? size : 0;
	if (*padded > 0)
	{
		Insert->PrevBytePos = Insert->CurrBytePos;
		Insert->CurrBytePos += size;
	}
	SpinLockRelease(&Insert->insertpos_lck);

	if (*padded > 0)
	{
		XLogRecData rdata = {.data = space.data,.len = size};

		walspeed_padding_build(space.data, size, XLogBytePosToRecPtr(prevbytepos));
		CopyXLogRecordToWAL(size, false, &rdata, start, start + size, XLogCtl->InsertTimeLineID);
		pgWalUsage.wal_bytes += size;
		pgWalUsage.wal_records++;
		pgstat_report_fixed = true;
	}
	WALInsertLockRelease();

	return fits ? start + size : InvalidXLogRecPtr;
}

/*
 * Returns a position from "from" to "limit" where a fork point is, or will be
 * as soon as another record is inserted. Returns InvalidXLogRecPtr if none is in
 * reach.
 */
XLogRecPtr
walspeed_xlog_want_fork_point(XLogRecPtr from, XLogRecPtr limit)
{
	XLogCtlInsert *Insert = &XLogCtl->Insert;
	XLogRecPtr	at;

	SpinLockAcquire(&Insert->insertpos_lck);
	at = XLogBytePosToEndRecPtr(Insert->ForkBytePos);
	if (at < from)
	{
		at = XLogBytePosToEndRecPtr(Insert->CurrBytePos);
		if (at <= limit && walspeed_fork_point_fits(at))
			Insert->ForkBytePos = Insert->CurrBytePos;
		else
			at = InvalidXLogRecPtr;
	}
	SpinLockRelease(&Insert->insertpos_lck);
	return at >= from && at <= limit ? at : InvalidXLogRecPtr;
}

void
walspeed_xlog_forget_fork_point(void)
{
	SpinLockAcquire(&XLogCtl->Insert.insertpos_lck);
	XLogCtl->Insert.ForkBytePos = 0;
	SpinLockRelease(&XLogCtl->Insert.insertpos_lck);
}

/*
 * ReserveXLogInsertLocation() calls this when it has reserved a fork point in
 * front of the caller's record. The caller's insertion lock covers both.
 */
void
walspeed_xlog_write_fork_point(XLogRecPtr at, XLogRecPtr prev)
{
	uint64		record[MAXALIGN(WALSPEED_FORK_POINT_LENGTH) / sizeof(uint64)];
	XLogRecData rdata = {.data = record,.len = WALSPEED_FORK_POINT_LENGTH};

	walspeed_padding_build((char *) record, rdata.len, prev);
	CopyXLogRecordToWAL(rdata.len, false, &rdata, at, at + sizeof(record), XLogCtl->InsertTimeLineID);
	pgWalUsage.wal_bytes += rdata.len;
	pgWalUsage.wal_records++;
}

/*
 * Durably gives one timeline a copy of another's segment as far as "upto", and
 * zeros after that. The startup process calls this while no WAL receiver runs.
 */
void
walspeed_xlog_copy_segment(TimeLineID from, TimeLineID to, XLogRecPtr upto)
{
	XLogSegNo	segno = upto / wal_segment_size;
	char		name[MAXFNAMELEN];

	SetInstallXLogFileSegmentActive();
	XLogFileCopy(to, segno, from, segno, XLogSegmentOffset(upto, wal_segment_size));
	ResetInstallXLogFileSegmentActive();
	XLogFileName(name, to, segno, wal_segment_size);
	XLogArchiveCleanup(name);
}
