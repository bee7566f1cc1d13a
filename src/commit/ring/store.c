/*-------------------------------------------------------------------------
 *
 * store.c
 *	  The running server's ring: its shared state, and all writes to it.
 *
 * The ring is IDLE or ARMED, and its header says which. Each change takes
 * several durable steps, ordered so that a crash between any two is harmless:
 *
 *   arming      header with a new token; create the fence; header ARMED
 *   disarming   drain everything; header IDLE; remove the fence
 *
 * Each process opens the ring for itself. Linux reports a write-back error
 * once to each open file, so if all shared the postmaster's, one process could
 * swallow another's error.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "access/xlog.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/fd.h"
#include "walspeed/commit/map_cache.h"
#include "walspeed/commit/medium.h"
#include "walspeed/commit/method.h"
#include "walspeed/commit/ring/attach.h"
#include "walspeed/commit/ring/fence.h"
#include "walspeed/commit/ring/store.h"
#include "walspeed/commit/tuning/tuner.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/settings.h"
#include "walspeed/core/stats.h"
#include "walspeed/core/wal_io.h"
#include "walspeed/os/clock.h"
#include "walspeed/os/file.h"

/* Bounds a process's page tables, however large the ring. */
#define SPAN_BYTES (32 * 1024 * 1024)

static bool map_span(WalspeedMapping *mapping, uint64 start);

WalspeedRingShared *walspeed_ring;

/* The rest is this process's own. */
static WalspeedMapCache map_cache = {.span = SPAN_BYTES,.map = map_span};
static uint64 last_position;	/* of this process's latest frame */
static pg_attribute_aligned(WALSPEED_RING_SLOT_BYTES)
char		staged[WALSPEED_RING_MAX_FRAME];
static int	ring_fd = -1;
static WalspeedMethod ring_method;

static void
init_shmem(void *memory)
{
	walspeed_ring = memory;
	SpinLockInit(&walspeed_ring->mutex);
}

const WalspeedShmem walspeed_ring_store_shmem = {
	.name = "walspeed ring",
	.size = sizeof(WalspeedRingShared),
	.init = init_shmem,
};

void
walspeed_ring_store_startup(void)
{
	uint32		unit = WALSPEED_CACHE_LINE;

	/*
	 * No two frames may share anything that the kernel or the device writes
	 * as one. Otherwise a torn write of one frame could damage another that
	 * is already acknowledged.
	 */
	if (walspeed_medium == WALSPEED_MEDIUM_BLOCK)
		unit = Min(Max(walspeed_method_device()->block_size, WALSPEED_DEFAULT_BLOCK_SIZE), WALSPEED_RING_SLOT_BYTES);
	walspeed_ring->header = walspeed_ring_provide(unit);
	walspeed_ring->overwrites_in_place = walspeed_medium == WALSPEED_MEDIUM_BLOCK &&
		walspeed_method_refuse_open_direct() == NULL &&
		walspeed_file_overwrites_in_place(walspeed_own_ring.fd, walspeed_ring->header.size);
}

bool
walspeed_ring_store_cursors(WalspeedRingCursor *drained, WalspeedRingCursor *durable)
{
	bool		armed;

	SpinLockAcquire(&walspeed_ring->mutex);
	armed = walspeed_ring->armed;
	*drained = walspeed_ring->drained;
	*durable = walspeed_ring->durable;
	SpinLockRelease(&walspeed_ring->mutex);
	return armed;
}

pg_noreturn static void
fail(const char *action, uint64 offset)
{
	ereport(PANIC,
			errcode_for_file_access(),
			errmsg("could not %s ring \"%s\" at offset %" PRIu64 ": %m", action, walspeed_own_ring.path, offset),
			errhint("Check the storage that holds the ring."));
}

/*
 * Direct or buffered is not among them. Frames, drains and the header all use
 * the file at once, with nothing to make them take turns at a change.
 */
WalspeedPlan
walspeed_ring_store_open_choices(void)
{
	return (walspeed_method_open_choices() & WALSPEED_PLAN_DSYNC) |
		(walspeed_method_refuse_overlap() == NULL ? WALSPEED_PLAN_OVERLAP : 0);
}

WalspeedMethod
walspeed_ring_store_method(void)
{
	WalspeedMethod method = {WALSPEED_SYNC_CACHE_FLUSH, false};
	uint32		block_size;

	if (walspeed_medium != WALSPEED_MEDIUM_BLOCK)
		return method;
	method = walspeed_method(walspeed_tuner_plan() | WALSPEED_PLAN_DIRECT, &block_size);
	if (method.sync == WALSPEED_SYNC_OPEN_DIRECT && !walspeed_ring->overwrites_in_place)
		method.sync = WALSPEED_SYNC_FDATASYNC;
	if (WALSPEED_FAULT(NO_FLUSH))
		method.sync = WALSPEED_SYNC_NONE;
	return method;
}

int
walspeed_ring_store_fd(void)
{
	WalspeedMethod method = walspeed_ring_store_method();
	struct stat locked;
	struct stat opened;

	if (ring_fd >= 0 && walspeed_method_equal(method, ring_method))
		return ring_fd;
	if (ring_fd >= 0)
		close(ring_fd);
	else
		ReserveExternalFD();

	ring_method = method;
	ring_fd = BasicOpenFile(walspeed_own_ring.path, walspeed_method_open_flags(method));
	if (ring_fd < 0 || fstat(ring_fd, &opened) != 0 || fstat(walspeed_own_ring.fd, &locked) != 0)
		fail("open", 0);

	/*
	 * The path must still lead to the file that the postmaster has locked, or
	 * our frames would go to another file than the earlier ones.
	 */
	if (opened.st_dev != locked.st_dev || opened.st_ino != locked.st_ino)
	{
		errno = ESTALE;
		fail("open", 0);
	}
	return ring_fd;
}

static void
write_header(int elevel)
{
	WalspeedRingProblem problem;

	if (walspeed_medium == WALSPEED_MEDIUM_BLOCK)
		walspeed_method_begin_write();
	pgstat_report_wait_start(WAIT_EVENT_WAL_SYNC);
	if (!walspeed_ring_write_header(walspeed_ring_store_fd(), walspeed_own_ring.path, &walspeed_ring->header, &problem))
		walspeed_ring_raise(elevel, &problem);
	pgstat_report_wait_end();
	if (walspeed_medium == WALSPEED_MEDIUM_BLOCK)
		walspeed_method_end_write();
}

/*
 * Notes in the header what pg_wal holds just before "anchor"; see
 * ring_format.h.
 */
static void
set_anchor(XLogRecPtr anchor, int elevel)
{
	WalspeedRingHeader *header = &walspeed_ring->header;

	header->anchor_lsn = anchor;
	if (walspeed_ring_read_anchor(header, &header->anchor_crc))
		return;

	/*
	 * A restarted stream can lag behind replay, which may recycle its
	 * segment.
	 */
	if (errno == ENOENT && (header->flags & WALSPEED_RING_STANDBY))
		header->anchor_lsn = InvalidXLogRecPtr;
	else
		ereport(elevel,
				errcode_for_file_access(),
				errmsg("could not read back WAL at %X/%X: %m", LSN_FORMAT_ARGS(anchor)));
}

/*
 * The header has the token before the fence does, and says "armed" only while
 * the fence stands. So no crash leaves a state that the next start refuses.
 *
 * Returns NULL, or why there is no fence. The ring is then as idle as before.
 */
const char *
walspeed_ring_store_arm(XLogRecPtr end, TimeLineID tli, uint32 flags)
{
	WalspeedRingHeader *header = &walspeed_ring->header;
	WalspeedRingProblem problem;
	int			elevel = AmStartupProcess() ? FATAL : PANIC;

	Assert(!walspeed_ring->armed && header->state == WALSPEED_RING_IDLE);
	if (!pg_strong_random(&header->token, sizeof(header->token)))
		ereport(elevel, errmsg("could not generate a random token for the ring"));
	header->flags = flags;
	header->tli = tli;
	header->drained.position = 0;
	header->drained.lsn = end;
	header->known_end = end;
	set_anchor(end, elevel);
	write_header(elevel);

	if (!walspeed_fence_create(&header->token, walspeed_own_ring.path, walspeed_ring_directory, &problem))
	{
		if (walspeed_fence_exists())
			walspeed_ring_raise(elevel, &problem);
		return pstrdup(problem.cause);
	}
	header->state = WALSPEED_RING_ARMED;
	write_header(elevel);

	SpinLockAcquire(&walspeed_ring->mutex);
	walspeed_ring->durable = walspeed_ring->drained = header->drained;
	walspeed_ring->armed = true;
	SpinLockRelease(&walspeed_ring->mutex);
	return NULL;
}

/*
 * The header goes first. Until it is durable, a crash would still need the old
 * frames.
 */
void
walspeed_ring_store_release(WalspeedRingCursor drained, XLogRecPtr anchor)
{
	WalspeedRingHeader *header = &walspeed_ring->header;
	WalspeedRingCursor before;
	WalspeedRingCursor durable;

	(void) walspeed_ring_store_cursors(&before, &durable);
	Assert(header->state == WALSPEED_RING_ARMED);
	Assert(drained.position >= before.position && drained.position <= durable.position);
	header->drained = drained;
	header->known_end = Max(durable.lsn, drained.lsn);
	if (anchor != InvalidXLogRecPtr)
		set_anchor(anchor, PANIC);
	write_header(PANIC);

	SpinLockAcquire(&walspeed_ring->mutex);
	walspeed_ring->drained = drained;
	if (walspeed_ring->durable.lsn < drained.lsn)
		walspeed_ring->durable = drained;	/* a WAL receiver went around the
											 * ring */
	SpinLockRelease(&walspeed_ring->mutex);
	walspeed_count(WALSPEED_RING_DRAINS, 1);
}

void
walspeed_ring_store_forget(XLogRecPtr kept)
{
	WalspeedRingCursor end;

	SpinLockAcquire(&walspeed_ring->mutex);
	walspeed_ring->durable.lsn = kept;
	end = walspeed_ring->durable;
	SpinLockRelease(&walspeed_ring->mutex);
	walspeed_ring_store_release(end, kept);
}

void
walspeed_ring_store_disarm(void)
{
	WalspeedRingProblem problem;

	Assert(walspeed_ring->header.state == WALSPEED_RING_ARMED);
	Assert(walspeed_ring->drained.lsn == walspeed_ring->durable.lsn);
	walspeed_ring->header.state = WALSPEED_RING_IDLE;

	/* No frame counts any more, so an older release may have the ring back. */
	walspeed_ring->header.flags &= ~WALSPEED_RING_EARLY;
	write_header(PANIC);
	if (!walspeed_fence_remove(&problem))
		walspeed_ring_raise(PANIC, &problem);

	SpinLockAcquire(&walspeed_ring->mutex);
	walspeed_ring->armed = false;
	SpinLockRelease(&walspeed_ring->mutex);
}

/* Mappings overlap, so that every frame lies within one. */
static bool
map_span(WalspeedMapping *mapping, uint64 start)
{
	Size		size = Min(SPAN_BYTES + WALSPEED_HUGE_PAGE, walspeed_ring->header.size - start);

	if (!walspeed_pmem_map(mapping, walspeed_ring_store_fd(), walspeed_own_ring.path, start, size, walspeed_medium))
		return false;
	if (mapping->medium == walspeed_medium)
		return true;
	walspeed_pmem_unmap(mapping);
	errno = EOPNOTSUPP;
	return false;
}

/*
 * The copy bypasses the caches, and the store fence waits until it is durable.
 */
static void
write_to_memory(uint64 offset, uint32 size)
{
	instr_time	start = pgstat_prepare_io_time(track_wal_io_timing);
	const WalspeedMapping *mapping;
	char	   *address = walspeed_map_cache_at(&map_cache, offset, size, &mapping);

	if (address == NULL)
		fail("map", offset);
	if (WALSPEED_FAULT(NO_FLUSH))
		memcpy(address, staged, size);
	else
		walspeed_pmem_copy(mapping, address, staged, size);
	if (!WALSPEED_FAULT(NO_STORE_FENCE))
		walspeed_pmem_store_fence();
	pgstat_count_io_op(IOOBJECT_WAL, IOCONTEXT_NORMAL, IOOP_WRITE, 1, size);
	pgstat_count_io_op_time(IOOBJECT_WAL, IOCONTEXT_NORMAL, IOOP_FSYNC, start, 1, 0);
}

static void
write_to_disk(uint64 offset, uint32 size)
{
	int			fd = walspeed_ring_store_fd();
	WalspeedWalIo io = walspeed_wal_io_begin(ring_method);

	if (!walspeed_write_all(fd, staged, size, offset, false))
		fail("write to", offset);
	walspeed_wal_io_written(&io, size);

	/*
	 * Never retried: the kernel may have dropped the data, and would report
	 * success.
	 */
	if (walspeed_sync_is_separate(ring_method.sync) && walspeed_sync_flush(ring_method.sync, fd) != 0)
		fail(walspeed_sync_name(ring_method.sync), offset);
	walspeed_wal_io_end(&io);
}

char *
walspeed_ring_store_payload(void)
{
	return staged + sizeof(WalspeedRingFrame);
}

void
walspeed_ring_store_write(WalspeedRingCursor at, uint32 length, XLogRecPtr durable)
{
	walspeed_ring_store_write_early(at, length, durable, at.lsn + length);
}

void
walspeed_ring_store_write_early(WalspeedRingCursor at, uint32 length, XLogRecPtr durable, XLogRecPtr confirmed)
{
	const WalspeedRingHeader *header = &walspeed_ring->header;
	WalspeedRingFrame *frame = (WalspeedRingFrame *) staged;
	uint32		size;
	int64		began_ns;

	Assert(length <= walspeed_ring_max_payload(header));
	Assert(confirmed >= at.lsn + length || (header->flags & WALSPEED_RING_EARLY));
	frame->length = length;
	frame->at = at;
	frame->durable = durable;
	size = walspeed_ring_seal_frame(header, frame, confirmed);
	if (walspeed_medium == WALSPEED_MEDIUM_BLOCK)
	{
		uint64		commits = pg_atomic_read_u64(walspeed_counter(WALSPEED_COMMITS));
		WalspeedPlan mattered = walspeed_ring_store_open_choices();

		walspeed_method_begin_write();
		began_ns = walspeed_now_ns();
		write_to_disk(walspeed_ring_offset(header, at.position), size);
		walspeed_method_end_write();

		/* Overlap is of no use to a write during which no commit arrived. */
		if (commits == pg_atomic_read_u64(walspeed_counter(WALSPEED_COMMITS)))
			mattered &= ~WALSPEED_PLAN_OVERLAP;
		walspeed_tuner_observe(began_ns, walspeed_now_ns(), length, mattered);
	}
	else
	{
		began_ns = walspeed_now_ns();
		write_to_memory(walspeed_ring_offset(header, at.position), size);
	}
	last_position = at.position;
	walspeed_count_write(began_ns, size);
}

void
walspeed_ring_store_look_ahead(void)
{
	const WalspeedRingHeader *header = &walspeed_ring->header;

	if (walspeed_medium == WALSPEED_MEDIUM_BLOCK)
		return;
	walspeed_map_cache_warm(&map_cache, walspeed_ring_offset(header, last_position));
	walspeed_map_cache_warm(&map_cache, walspeed_ring_offset(header, last_position + WALSPEED_LOOK_AHEAD_BYTES));
}
