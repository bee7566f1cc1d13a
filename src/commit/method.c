/*-------------------------------------------------------------------------
 *
 * method.c
 *	  Decides how a write to a block device is made durable.
 *
 * A method is a way to sync, and a choice between direct and buffered I/O.
 * Unless the operator has set wal_sync_method, the postmaster times the safe
 * ones on a scratch file and takes the fastest. It does that once, and its
 * children inherit the static variables here. os/sync_method.c has the methods
 * themselves.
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
#include "utils/memutils.h"
#include "walspeed/commit/method.h"
#include "walspeed/core/settings.h"
#include "walspeed/os/clock.h"
#include "walspeed/seams.h"

static WalspeedDevice device = {
	.block_size = WALSPEED_DEFAULT_BLOCK_SIZE,
	.needs_flush = "no file could be created there to examine it",
};
static const char *why_buffered;	/* NULL if direct writes are an option */
static WalspeedMethod automatic = WALSPEED_UNMEASURED_METHOD;
static StringInfo automatic_reason;
static int64 measured_ns;

static bool
direct_io_requested(void)
{
	return (io_direct_flags & IO_DIRECT_WAL) && device.direct_io;
}

static void
append_method(StringInfo text, WalspeedMethod method)
{
	appendStringInfo(text, "%s %s", method.direct ? "direct" : "buffered",
					 walspeed_sync_name(method.sync));
}

static WalspeedMethod
method_of(WalspeedSync sync, bool direct)
{
	WalspeedMethod method = {sync, direct};

	return method;
}

static void
measure(const char *path)
{
	WalspeedTrial trials[WALSPEED_MAX_TRIALS];
	int			count = walspeed_methods_candidates(trials, why_buffered == NULL, !direct_io_requested());
	int			best;

	if (count == 1)
	{
		appendStringInfoString(automatic_reason, "the only candidate");
		return;
	}
	if (!walspeed_methods_measure(path, &device, trials, count, WALSPEED_STARTUP_BUDGET_NS))
	{
		appendStringInfo(automatic_reason, "the device could not be measured: %m");
		return;
	}

	appendStringInfoString(automatic_reason, "measured:");
	for (int i = 0; i < count; i++)
	{
		appendStringInfoString(automatic_reason, i > 0 ? ", " : " ");
		append_method(automatic_reason, trials[i].method);
		appendStringInfo(automatic_reason, " %d us", (int) (trials[i].latency_ns / NS_PER_US));
	}
	best = walspeed_methods_best(trials, count);
	automatic = trials[best].method;
	measured_ns = trials[best].latency_ns;
}

void
walspeed_method_choose(const char *path, bool decoded)
{
	MemoryContext old_context;
	int			fd;

	if (automatic_reason != NULL)
		return;					/* a restart after a crash */
	old_context = MemoryContextSwitchTo(TopMemoryContext);
	automatic_reason = makeStringInfo();

	fd = BasicOpenFile(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC);
	if (fd < 0)
	{
		appendStringInfo(automatic_reason, "the device could not be measured: %m");
		MemoryContextSwitchTo(old_context);
		return;
	}
	device = walspeed_device_inspect(fd);
	close(fd);

	if (!device.direct_io)
		why_buffered = device.needs_flush;
	else if (decoded && !direct_io_requested())
		why_buffered = "logical decoding reads WAL back";

	automatic.direct = direct_io_requested();
	if (enableFsync && walspeed_may_tune(WALSPEED_TUNE_WAL_SYNC_METHOD))
		measure(path);
	unlink(path);
	MemoryContextSwitchTo(old_context);
}

const WalspeedDevice *
walspeed_method_device(void)
{
	return &device;
}

/*
 * Should the ring have several writes in flight? A device that was not
 * measured gets the benefit of the doubt.
 */
bool
walspeed_method_overlap_pays(void)
{
	return device.overlaps_flushes && (measured_ns == 0 || measured_ns >= WALSPEED_MIN_OVERLAP_LATENCY_NS);
}

const char *
walspeed_method_refuse_open_direct(void)
{
	return device.needs_flush;
}

WalspeedMethod
walspeed_method(uint32 *block_size)
{
	WalspeedMethod method = {WALSPEED_SYNC_FSYNC, direct_io_requested()};

	if (!enableFsync)
		method.sync = WALSPEED_SYNC_NONE;
	else if (walspeed_may_tune(WALSPEED_TUNE_WAL_SYNC_METHOD))
		method = automatic;
	else if (wal_sync_method == WAL_SYNC_METHOD_FDATASYNC)
		method.sync = WALSPEED_SYNC_FDATASYNC;
	else if (wal_sync_method == WAL_SYNC_METHOD_OPEN)
		method.sync = WALSPEED_SYNC_OPEN_SYNC;
	else if (wal_sync_method == WAL_SYNC_METHOD_OPEN_DSYNC)
		method.sync = WALSPEED_SYNC_OPEN_DATASYNC;
	else if (wal_sync_method == WAL_SYNC_METHOD_OPEN_DIRECT && device.needs_flush == NULL)
		method = method_of(WALSPEED_SYNC_OPEN_DIRECT, true);

	*block_size = walspeed_method_block_size(method, &device);
	return method;
}

const char *
walspeed_method_describe(uint32 block_size)
{
	StringInfoData text;
	uint32		device_block_size;
	WalspeedMethod method = walspeed_method(&device_block_size);
	const char *reason = automatic_reason->data;

	if (!enableFsync)
		reason = "fsync is off";
	else if (!walspeed_may_tune(WALSPEED_TUNE_WAL_SYNC_METHOD))
		reason = "set by wal_sync_method";
	else if (automatic_reason->len == 0)
		reason = "not measured at startup";

	initStringInfo(&text);
	append_method(&text, method);
	appendStringInfo(&text, " in blocks of %u bytes (%s)", block_size, reason);
	if (!device.overlaps_flushes)
		appendStringInfoString(&text, "; one write at a time on this file system");
	if (!method.direct && why_buffered)
		appendStringInfo(&text, "; buffered because %s", why_buffered);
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
