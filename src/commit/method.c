/*-------------------------------------------------------------------------
 *
 * method.c
 *	  Decides how a write to a block device is made durable.
 *
 * A method is a way to sync, and a choice between direct and buffered I/O.
 * The operator's settings decide it, then what the storage allows, and then the
 * tuner's plan. The postmaster examines the storage once, and its children
 * inherit the result. os/sync_method.c has the methods themselves.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "access/xlog.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "storage/lwlock.h"
#include "walspeed/commit/method.h"
#include "walspeed/core/settings.h"
#include "walspeed/seams.h"

static WalspeedDevice device = {
	.block_size = WALSPEED_DEFAULT_BLOCK_SIZE,
	.needs_flush = "no file could be created there to examine it",
};

static bool
direct_io_requested(void)
{
	return (io_direct_flags & IO_DIRECT_WAL) && device.direct_io;
}

void
walspeed_method_examine(const char *path)
{
	static bool examined;
	int			fd;

	if (examined)
		return;					/* a restart after a crash */
	examined = true;
	fd = BasicOpenFile(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC);
	if (fd < 0)
		return;
	device = walspeed_device_inspect(fd);
	close(fd);
	unlink(path);
}

const WalspeedDevice *
walspeed_method_device(void)
{
	return &device;
}

const char *
walspeed_method_refuse_open_direct(void)
{
	return device.needs_flush;
}

static bool
is_tuned(void)
{
	return enableFsync && walspeed_may_tune(WALSPEED_TUNE_WAL_SYNC_METHOD);
}

/* open_direct is never chosen: where it is safe, the kernel sends no flush for the others either. */
WalspeedMethod
walspeed_method(WalspeedPlan plan, uint32 *block_size)
{
	WalspeedMethod method = {WALSPEED_SYNC_FSYNC, direct_io_requested()};

	if (is_tuned())
	{
		method.direct |= device.direct_io && (plan & WALSPEED_PLAN_DIRECT);
		method.sync = method.direct && (plan & WALSPEED_PLAN_DSYNC) ? WALSPEED_SYNC_OPEN_DATASYNC : WALSPEED_SYNC_FDATASYNC;
	}
	else if (!enableFsync)
		method.sync = WALSPEED_SYNC_NONE;
	else if (wal_sync_method == WAL_SYNC_METHOD_FDATASYNC)
		method.sync = WALSPEED_SYNC_FDATASYNC;
	else if (wal_sync_method == WAL_SYNC_METHOD_OPEN)
		method.sync = WALSPEED_SYNC_OPEN_SYNC;
	else if (wal_sync_method == WAL_SYNC_METHOD_OPEN_DSYNC)
		method.sync = WALSPEED_SYNC_OPEN_DATASYNC;
	else if (wal_sync_method == WAL_SYNC_METHOD_OPEN_DIRECT && device.needs_flush == NULL)
	{
		method.sync = WALSPEED_SYNC_OPEN_DIRECT;
		method.direct = true;
	}

	*block_size = walspeed_method_block_size(method, &device);
	return method;
}

const char *
walspeed_method_fixed_by(void)
{
	if (!enableFsync)
		return "fsync is off";
	if (!is_tuned())
		return "set by wal_sync_method";
	if (direct_io_requested())
		return "set by debug_io_direct";
	return device.direct_io ? NULL : device.needs_flush;
}

WalspeedPlan
walspeed_method_open_choices(void)
{
	if (!is_tuned() || !device.direct_io)
		return 0;
	return WALSPEED_PLAN_DSYNC | (direct_io_requested() ? 0 : WALSPEED_PLAN_DIRECT);
}

const char *
walspeed_method_refuse_overlap(void)
{
	if (!enableFsync)
		return "fsync is off";
	return device.overlaps_flushes ? NULL : "this file system takes one write at a time";
}

const char *
walspeed_method_describe(WalspeedMethod method, uint32 block_size)
{
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfo(&text, "%s %s in blocks of %u bytes (%s)",
					 method.direct ? "direct" : "buffered", walspeed_sync_name(method.sync), block_size,
					 is_tuned() ? "tuned as the server runs" : walspeed_method_fixed_by());
	if (!device.overlaps_flushes)
		appendStringInfoString(&text, "; one write at a time on this file system");
	if (!device.direct_io)
		appendStringInfo(&text, "; buffered because %s", device.needs_flush);
	return text.data;
}

/*
 * If a device fails under two flushes of one file, btrfs can report success to
 * the one whose data the other had taken along. So only file systems that are
 * known not to do that get more than one at a time. A PANIC keeps the lock.
 */
void
walspeed_method_begin_write(void)
{
	if (!device.overlaps_flushes)
		LWLockAcquire(WALWriteLock, LW_EXCLUSIVE);
}

void
walspeed_method_end_write(void)
{
	if (!device.overlaps_flushes)
		LWLockRelease(WALWriteLock);
}
