/*-------------------------------------------------------------------------
 *
 * prepare.c
 *	  Makes segments fit to be stored into.
 *
 * A prepared segment is fully allocated, so that no store can fail for lack of
 * space, and durably zero, so that whatever a crash leaves of a record is
 * followed by nothing that an earlier use of the file put there.
 *
 * The worker prepares segments in order, ahead of WAL. An inserter that catches up
 * with it does the work itself.
 *
 * Page headers are not written ahead. A valid header on an empty page can wedge
 * a standby, and its timeline and flags would go stale.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <sys/stat.h>
#include <sys/statvfs.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "storage/fd.h"
#include "storage/lwlock.h"
#include "utils/pgstat_internal.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/mapped/prepare.h"
#include "walspeed/commit/medium.h"
#include "walspeed/commit/segments/blank.h"
#include "walspeed/commit/segments/prealloc.h"
#include "walspeed/commit/segments/segment.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/stats.h"
#include "walspeed/os/clock.h"
#include "walspeed/os/pmem_sim.h"

typedef struct Preparation
{
	/*
	 * Held to advance "upto". Nothing below that is ever zeroed: it may be
	 * WAL.
	 */
	LWLock		lock;
	pg_atomic_uint64 upto;
	TimeLineID	tli;
} Preparation;

static Preparation *shared;

static void
init_shmem(void *memory)
{
	shared = memory;
	LWLockInitialize(&shared->lock, LWLockNewTrancheId());
	LWLockRegisterTranche(shared->lock.tranche, "WalspeedPrepare");
	pg_atomic_init_u64(&shared->upto, InvalidXLogRecPtr);
}

const WalspeedShmem walspeed_prepare_shmem = {
	.name = "walspeed preparation",
	.size = sizeof(Preparation),
	.init = init_shmem,
};

XLogRecPtr
walspeed_prepared_upto(void)
{
	return pg_atomic_read_u64(&shared->upto);
}

static bool
zero_durably(int fd, off_t offset, bool in_worker)
{
	if (WALSPEED_FAULT(NO_SEGMENT_ZEROING))
		return true;
	if (!walspeed_blank_fill(fd, offset, in_worker))
		return false;
	if (WALSPEED_FAULT(NO_ZERO_FLUSH))
		return true;
	if (!walspeed_blank_flush(fd))
		return false;
	walspeed_pmem_sim_synced(fd, offset, wal_segment_size - offset);
	return true;
}

/*
 * Prepares from "upto" to the end of its segment. The caller holds the lock,
 * or is arming the engine. Returns false with errno set. Trying again is safe
 * even after a failed sync, as it writes every byte again.
 */
static bool
prepare_next(bool in_worker)
{
	XLogRecPtr	from = walspeed_prepared_upto();
	XLogSegNo	segno = from / wal_segment_size;
	int			save_errno;
	int			fd;
	bool		ok;

	/*
	 * If the worker gave this segment back to a full volume, it would be
	 * created anew and not be prepared.
	 */
	walspeed_segment_pin(segno);
	fd = walspeed_segment_open(segno, shared->tli, O_RDWR | O_CLOEXEC);
	walspeed_pmem_sim_track(fd);
	if (in_worker)
		walspeed_medium_emulate_extents(fd, wal_segment_size);
	ok = (in_worker && walspeed_prealloc_left_blank(segno)) ||
		zero_durably(fd, XLogSegmentOffset(from, wal_segment_size), in_worker);
	save_errno = errno;
	close(fd);
	errno = save_errno;

	/*
	 * Pairs with the barrier in mapped_insert_ptr(): the zeros come before
	 * any record that is stored on the strength of this.
	 */
	if (ok)
		pg_atomic_write_membarrier_u64(&shared->upto, walspeed_unit_end(from, wal_segment_size));
	return ok;
}

static void
prepare_next_or_fail(int elevel)
{
	char		path[MAXPGPATH];

	XLogFilePath(path, shared->tli, walspeed_prepared_upto() / wal_segment_size, wal_segment_size);
	if (!prepare_next(false))
		ereport(elevel,
				errcode_for_file_access(),
				errmsg("could not fill file \"%s\" with zeros: %m", path),
				errhint("Check the free space and the health of the volume that holds \"%s\".", XLOGDIR));
}

/* Under wal_init_zero = off, stock leaves a segment sparse. */
static bool
has_room_for(XLogSegNo segno, TimeLineID tli)
{
	char		path[MAXPGPATH];
	struct stat file;
	struct statvfs volume;

	XLogFilePath(path, tli, segno, wal_segment_size);
	return statvfs(XLOGDIR, &volume) != 0 ||
		(uint64) volume.f_bavail * volume.f_frsize +
		(stat(path, &file) == 0 ? (uint64) file.st_blocks * S_BLKSIZE : 0) >= wal_segment_size;
}

/*
 * Gives the segments that WAL will reach the pages that they would have on
 * DAX. Left to the worker, that one-time copy would pass for a cost of the
 * engine.
 */
static void
emulate_extents_from(XLogSegNo segno)
{
	for (;; segno++)
	{
		char		path[MAXPGPATH];
		int			fd;

		XLogFilePath(path, shared->tli, segno, wal_segment_size);
		if ((fd = BasicOpenFile(path, O_RDWR | O_CLOEXEC)) < 0)
			return;
		walspeed_medium_emulate_extents(fd, wal_segment_size);
		close(fd);
	}
}

bool
walspeed_prepare_arm(XLogRecPtr end, TimeLineID tli)
{
	if (!has_room_for(end / wal_segment_size, tli))
		return false;
	shared->tli = tli;
	pg_atomic_write_u64(&shared->upto, end);
	prepare_next_or_fail(FATAL);
	if (walspeed_medium == WALSPEED_MEDIUM_EMULATED)
		emulate_extents_from(end / wal_segment_size);
	return true;
}

void
walspeed_prepare_through(XLogRecPtr position)
{
	if (position < walspeed_prepared_upto())
		return;
	walspeed_stall_begin();

	/*
	 * The worker may go straight on to later segments; do not queue behind
	 * those.
	 */
	while (position >= walspeed_prepared_upto())
	{
		if (!LWLockAcquireOrWait(&shared->lock, LW_EXCLUSIVE))
			continue;
		if (position >= walspeed_prepared_upto())
		{
			prepare_next_or_fail(PANIC);
			walspeed_count(WALSPEED_SEGMENTS_PREPARED_INLINE, 1);
		}
		LWLockRelease(&shared->lock);
	}
	walspeed_stall_end();
}

/* Creating segments is left to prealloc.c, which knows when there is room. */
long
walspeed_prepare_step(void)
{
	static WalspeedBackoff failures;
	long		pause_ms = walspeed_backoff_left_ms(&failures, walspeed_now_ns() / NS_PER_MS);
	XLogSegNo	segno;
	bool		tried = false;
	bool		prepared = false;

	if (pause_ms > 0)
		return pause_ms;

	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	segno = walspeed_prepared_upto() / wal_segment_size;
	if (walspeed_prealloc_due(segno) && walspeed_segment_exists(segno, shared->tli))
	{
		tried = true;
		prepared = prepare_next(true);
		if (!prepared && !ShutdownRequestPending)
			walspeed_prealloc_back_off(&failures, "preparing", errno);
	}
	LWLockRelease(&shared->lock);

	if (!prepared)
		return tried ? failures.delay_ms : LONG_MAX;
	walspeed_backoff_reset(&failures);
	walspeed_count(WALSPEED_SEGMENTS_PREPARED, 1);
	pgstat_flush_io(false);
	return 0;
}
