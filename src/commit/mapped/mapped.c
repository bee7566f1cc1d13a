/*-------------------------------------------------------------------------
 *
 * mapped.c
 *	  The commit engine for pg_wal on persistent memory.
 *
 * The mapped segment files are the WAL buffers. Inserters copy records
 * straight into them, where they lie in the processors' caches at first.
 *
 * A commit is durable because it waits for all earlier insertions, flushes
 * every cache line between the published position and the end of its record,
 * waits for those flushes with a store fence, and only then publishes. It
 * flushes other processes' lines as well as its own, since recovery could not
 * reach its record past a hole in theirs. Flushing a line twice does no harm,
 * so flushers may overlap and need no lock. On storage that is not persistent
 * memory, msync() takes the place of the flushes and the store fence.
 *
 * A line that nobody has flushed may also become durable, at any time and in
 * any order, so a crash leaves scraps of records past the end of WAL. Recovery
 * copes because prepare.c has zeroed the space between them, and because no
 * store is made more than WALSPEED_MAX_WRITE_AHEAD past the published
 * position, which the next start erases.
 *
 * docs/internals/commit.md has the design.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "replication/walsender.h"
#include "storage/fd.h"
#include "storage/lwlock.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/map_cache.h"
#include "walspeed/commit/mapped/mapped.h"
#include "walspeed/commit/mapped/prepare.h"
#include "walspeed/commit/medium.h"
#include "walspeed/commit/xlog_access.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/helpers.h"
#include "walspeed/core/injection.h"
#include "walspeed/core/stats.h"
#include "walspeed/os/clock.h"
#include "walspeed/seams.h"

typedef struct MappedShared
{
	/*
	 * Held to finish a segment, which must be done once. Also held for
	 * msync(): the kernel may report a failure to only one caller, whose
	 * PANIC then keeps the lock, and so keeps everyone else from publishing.
	 */
	LWLock		lock;
	TimeLineID	tli;
} MappedShared;

static bool map_segment(WalspeedMapping *mapping, uint64 start);

static MappedShared *shared;

/* These two are this process's own. */
static WalspeedMapCache segments = {.map = map_segment};
static XLogRecPtr entered_page; /* the last that this process inserted into */

static void
init_shmem(void *memory)
{
	shared = memory;
	LWLockInitialize(&shared->lock, LWLockNewTrancheId());
	LWLockRegisterTranche(shared->lock.tranche, "WalspeedMappedFlush");
}

static const WalspeedShmem own_shmem = {
	.name = "walspeed mapped engine",
	.size = sizeof(MappedShared),
	.init = init_shmem,
};

static const WalspeedShmem *const mapped_shmem[] = {&own_shmem, &walspeed_prepare_shmem, NULL};

static void
mapped_examine(void)
{
	walspeed_medium_settle_on_wal();
	segments.span = wal_segment_size;
}

static const char *
mapped_describe(void)
{
	if (walspeed_medium != WALSPEED_MEDIUM_BLOCK)
		return walspeed_medium_describe_pmem();

	ereport(WARNING,
			errmsg("walspeed: \"%s\" is not on persistent memory, so the mapped engine is slow", XLOGDIR),
			errdetail("Each commit is made durable with msync()."),
			errhint("Leave \"walspeed.engine\" unset, or move \"%s\" to a file system mounted for DAX.", XLOGDIR));
	return enableFsync ? "an ordinary file system, with msync" : "an ordinary file system; fsync is off";
}

static WalspeedMethod
mapped_method(uint32 *block_size)
{
	WalspeedMethod method = {WALSPEED_SYNC_CACHE_FLUSH, false};

	*block_size = WALSPEED_CACHE_LINE;
	if (walspeed_medium == WALSPEED_MEDIUM_BLOCK)
	{
		method.sync = enableFsync ? WALSPEED_SYNC_MSYNC : WALSPEED_SYNC_NONE;
		*block_size = getpagesize();
	}
	return method;
}

static const char *
mapped_refuse_open_direct(void)
{
	return "the mapped engine does not write WAL through files";
}

static const char *
mapped_arm(XLogRecPtr end, TimeLineID tli)
{
	shared->tli = tli;
	if (!walspeed_prepare_arm(end, tli))
		return "\"" XLOGDIR "\" has no room for the whole of the current segment";
	walspeed_xlog_forget_buffers();
	return NULL;
}

/* Never creates the file: a slow flusher's segment may have been recycled. */
static bool
map_segment(WalspeedMapping *mapping, uint64 start)
{
	char		path[MAXPGPATH];
	int			save_errno;
	int			fd;
	bool		ok;

	walspeed_xlog_close_stock_file();
	XLogFilePath(path, shared->tli, start / wal_segment_size, wal_segment_size);
	if ((fd = BasicOpenFile(path, O_RDWR | O_CLOEXEC)) < 0)
		return false;
	ok = walspeed_pmem_map(mapping, fd, path, 0, wal_segment_size, walspeed_medium);
	save_errno = errno;
	close(fd);
	errno = save_errno;
	return ok;
}

pg_noreturn static void
fail(const char *action, XLogRecPtr position)
{
	int			save_errno = errno;
	char		name[MAXFNAMELEN];

	XLogFileName(name, shared->tli, position / wal_segment_size, wal_segment_size);
	errno = save_errno;
	ereport(PANIC,
			errcode_for_file_access(),
			errmsg("could not %s WAL file \"%s\": %m", action, name),
			errhint("Check the storage that holds \"%s\".", XLOGDIR));
}

/*
 * Makes WAL durable, within one segment, or PANICs. "from" is mapped at
 * "start". All insertions in the range must have finished: a store made after
 * the flush would not be covered.
 */
static void
persist(const WalspeedMapping *mapping, char *start, XLogRecPtr from, XLogRecPtr upto)
{
	instr_time	io_start = pgstat_prepare_io_time(track_wal_io_timing);
	int64		began_ns = walspeed_now_ns();

	walspeed_count_group();
	if (mapping->medium != WALSPEED_MEDIUM_BLOCK)
	{
		Size		skipped = 0;

		if (WALSPEED_FAULT(OWN_LINES_ONLY) && ProcLastRecPtr > from && ProcLastRecPtr < upto)
			skipped = ProcLastRecPtr - from;
		if (!WALSPEED_FAULT(NO_FLUSH))
			walspeed_pmem_flush(mapping, start + skipped, upto - from - skipped);
		if (!WALSPEED_FAULT(NO_STORE_FENCE))
			walspeed_pmem_store_fence();
	}
	else if (enableFsync && !WALSPEED_FAULT(NO_FLUSH))
	{
		Size		slack = from % getpagesize();

		/*
		 * Never retried: the kernel may have dropped the data, and would
		 * report success.
		 */
		pgstat_report_wait_start(WAIT_EVENT_WAL_SYNC);
		if (msync(start - slack, upto - from + slack, MS_SYNC) != 0)
			fail("msync", from);
		pgstat_report_wait_end();
	}

	pgstat_count_io_op(IOOBJECT_WAL, IOCONTEXT_NORMAL, IOOP_WRITE, 1, upto - from);
	pgstat_count_io_op_time(IOOBJECT_WAL, IOCONTEXT_NORMAL, IOOP_FSYNC, io_start, 1, 0);
	walspeed_count_write(began_ns, upto - from);
}

/*
 * Takes the published position from "from" toward "target", to the end of the
 * segment at most. Returns false if another process got in the way, and the
 * caller should look again.
 */
static bool
advance(XLogRecPtr from, XLogRecPtr target)
{
	XLogRecPtr	upto = Min(target, walspeed_unit_end(from, wal_segment_size));
	bool		ends_segment = upto % wal_segment_size == 0;
	const WalspeedMapping *mapping;
	char	   *start = walspeed_map_cache_at(&segments, from, upto - from, &mapping);
	bool		locks;

	/*
	 * A missing file is no error if others have flushed it all meanwhile, and
	 * a checkpoint has removed it.
	 */
	if (start == NULL)
	{
		if (errno != ENOENT || walspeed_xlog_flushed() == from)
			fail("map", from);
		return false;
	}

	locks = ends_segment || mapping->medium == WALSPEED_MEDIUM_BLOCK;
	if (locks && !LWLockAcquireOrWait(&shared->lock, LW_EXCLUSIVE))
		return false;
	if (locks && walspeed_xlog_flushed() >= upto)
	{
		LWLockRelease(&shared->lock);
		return false;
	}

	persist(mapping, start, from, upto);
	WALSPEED_INJECTION_POINT("wal-before-publish");
	if (ends_segment)
		walspeed_xlog_finish_segment(from / wal_segment_size, shared->tli);
	walspeed_xlog_publish(upto);
	if (locks)
		LWLockRelease(&shared->lock);

	WalSndWakeupRequest();
	if (ends_segment)
		(void) walspeed_helper_wake(WALSPEED_WORKER);
	return true;
}

static bool
mapped_write(XLogRecPtr upto, XLogRecPtr ready)
{
	bool		wrote = false;
	XLogRecPtr	from;

	while ((from = walspeed_xlog_flushed()) < upto)
		wrote |= advance(from, ready);
	return wrote;
}

static void
mapped_flush(XLogRecPtr upto, XLogRecPtr ready)
{
	/*
	 * On persistent memory, stop at our own record: later committers flush
	 * their lines sooner than we could. An msync is slow, so it takes all
	 * that is ready.
	 */
	(void) mapped_write(upto, walspeed_medium == WALSPEED_MEDIUM_BLOCK ? ready : upto);
}

/*
 * Returns once a page is prepared, and within WALSPEED_MAX_WRITE_AHEAD.
 * Flushers may be waiting for our insertion while we wait for a flush, so
 * first say that all of our record before "progress" is in place.
 */
static void
make_room(XLogRecPtr page, XLogRecPtr progress)
{
	walspeed_xlog_advertise(progress);
	walspeed_prepare_through(page);
	if (page + XLOG_BLCKSZ > walspeed_xlog_flushed() + WALSPEED_MAX_WRITE_AHEAD)
	{
		walspeed_engine_write(page - WALSPEED_MAX_WRITE_AHEAD / 2);
		WalSndWakeupProcessRequests(true, true);
	}
}

/*
 * Stands in for GetXLogBuffer(). Nobody initializes pages ahead, so this
 * writes the header too.
 */
static char *
mapped_insert_ptr(XLogRecPtr ptr)
{
	XLogRecPtr	page = walspeed_round_down(ptr, XLOG_BLCKSZ);
	bool		owns_header = false;
	const WalspeedMapping *mapping;
	char	   *address;

	if (page != entered_page)
	{
		/*
		 * Just one inserter has the page's first usable byte, and it has not
		 * been here before. That one writes the header, and so must not
		 * advertise any progress into the page yet.
		 */
		owns_header = ptr - page <= (page % wal_segment_size == 0 ? SizeOfXLogLongPHD : SizeOfXLogShortPHD);
		if (page >= walspeed_prepared_upto() ||
			page + XLOG_BLCKSZ > walspeed_xlog_flushed() + WALSPEED_MAX_WRITE_AHEAD)
			make_room(page, owns_header ? page : ptr);

		/*
		 * Pairs with the write of "upto" in prepare_next(). We have read that
		 * this page is zeroed; if our record were stored before that read,
		 * the zeros could land on top of it.
		 */
		pg_memory_barrier();
		Assert(page < walspeed_prepared_upto());
		entered_page = page;
	}

	if ((address = walspeed_map_cache_at(&segments, ptr, page + XLOG_BLCKSZ - ptr, &mapping)) == NULL)
		fail("map", ptr);
	if (owns_header)
		walspeed_xlog_stamp_page(address - (ptr - page), page);
	return address;
}

/*
 * Takes the faults of coming pages now. An unprepared segment may not even
 * exist.
 */
static void
mapped_look_ahead(void)
{
	XLogRecPtr	flushed = walspeed_xlog_flushed();
	XLogRecPtr	here = Max(flushed, entered_page);
	XLogRecPtr	prepared = walspeed_prepared_upto();

	walspeed_map_cache_close_below(&segments, flushed);
	if (here < prepared)
		walspeed_map_cache_warm(&segments, here);
	if (here + WALSPEED_LOOK_AHEAD_BYTES < prepared)
		walspeed_map_cache_warm(&segments, here + WALSPEED_LOOK_AHEAD_BYTES);
}

const WalspeedEngine walspeed_mapped_engine = {
	.name = "mapped",
	.shmem = mapped_shmem,
	.examine = mapped_examine,
	.describe = mapped_describe,
	.method = mapped_method,
	.refuse_open_direct = mapped_refuse_open_direct,
	.arm = mapped_arm,
	.flush = mapped_flush,
	.write = mapped_write,
	.insert_ptr = mapped_insert_ptr,
	.look_ahead = mapped_look_ahead,
	.work = walspeed_prepare_step,
};
