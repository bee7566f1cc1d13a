/*-------------------------------------------------------------------------
 *
 * wal_io.c
 *	  Shows a durable write of WAL in pg_stat_io and as a wait event.
 *
 * Under stock's default, a write only fills the page cache, and the wait for
 * the device is the fsync. Dashboards and alerts rely on that. A direct or a
 * synchronous write waits for the device itself, and leaves little or nothing
 * to a flush. Counted call by call, a slow disk would show instant fsyncs, or
 * none, and the figures would jump whenever an engine changed its method.
 *
 * So each durable write counts as one write and one fsync, and the wait for
 * the device goes to the fsync. No time is counted twice.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "walspeed/core/wal_io.h"

/* Under the other settings, the operator's dashboards already watch the writes. */
static bool
stock_counts_fsyncs(void)
{
	return enableFsync && wal_sync_method != WAL_SYNC_METHOD_OPEN && wal_sync_method != WAL_SYNC_METHOD_OPEN_DSYNC;
}

WalspeedWalIo
walspeed_wal_io_begin(WalspeedMethod method)
{
	WalspeedWalIo io;

	io.has_fsync = stock_counts_fsyncs();
	io.all_fsync = io.has_fsync && (method.direct || !walspeed_sync_is_separate(method.sync));
	io.start = pgstat_prepare_io_time(track_wal_io_timing);
	pgstat_report_wait_start(io.all_fsync ? WAIT_EVENT_WAL_SYNC : WAIT_EVENT_WAL_WRITE);
	return io;
}

void
walspeed_wal_io_written(WalspeedWalIo *io, uint64 bytes)
{
	if (io->all_fsync)
	{
		pgstat_count_io_op(IOOBJECT_WAL, IOCONTEXT_NORMAL, IOOP_WRITE, 1, bytes);
		return;
	}
	pgstat_count_io_op_time(IOOBJECT_WAL, IOCONTEXT_NORMAL, IOOP_WRITE, io->start, 1, bytes);
	if (io->has_fsync)
	{
		io->start = pgstat_prepare_io_time(track_wal_io_timing);
		pgstat_report_wait_start(WAIT_EVENT_WAL_SYNC);
	}
}

void
walspeed_wal_io_end(const WalspeedWalIo *io)
{
	pgstat_report_wait_end();
	if (io->has_fsync)
		pgstat_count_io_op_time(IOOBJECT_WAL, IOCONTEXT_NORMAL, IOOP_FSYNC, io->start, 1, 0);
}
