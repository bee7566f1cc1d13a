/*-------------------------------------------------------------------------
 *
 * segment.c
 *	  Opening segment files, while others may be creating them.
 *
 * A segment can be opened as soon as it is renamed, but its name is durable only
 * when the installer releases ControlFileLock. WAL must not be acknowledged from
 * it before then.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <unistd.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "storage/fd.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/segment.h"
#include "walspeed/commit/xlog_access.h"
#include "walspeed/core/stats.h"
#include "walspeed/seams.h"

typedef struct SegmentPool
{
	/* Held to create or remove a segment. Taken before ControlFileLock. */
	LWLock		lock;
	XLogSegNo	pinned;

	/* On a primary, the unwritten segments up to here durably exist. */
	pg_atomic_uint64 ready;
} SegmentPool;

static SegmentPool *pool;

Size
walspeed_segment_shmem_size(void)
{
	return sizeof(SegmentPool);
}

void
walspeed_segment_shmem_init(void)
{
	bool		found;

	pool = ShmemInitStruct("walspeed segments", sizeof(SegmentPool), &found);
	LWLockInitialize(&pool->lock, LWLockNewTrancheId());
	LWLockRegisterTranche(pool->lock.tranche, "WalspeedSegment");
	pool->pinned = 0;
	pg_atomic_init_u64(&pool->ready, 0);
}

void
walspeed_segment_lock(void)
{
	LWLockAcquire(&pool->lock, LW_EXCLUSIVE);
}

void
walspeed_segment_unlock(void)
{
	LWLockRelease(&pool->lock);
}

/* On return, every segment that the caller has seen has a durable name. */
void
walspeed_segment_await_install(void)
{
	if (walspeed_engine == NULL)
		return;
	LWLockAcquire(ControlFileLock, LW_SHARED);
	LWLockRelease(ControlFileLock);
}

/*
 * The worker checks its timeline under the lock. Once this returns it adds no
 * segment to the old one, where it would later be archived as if it held WAL.
 */
void
walspeed_segment_timeline_ended(void)
{
	walspeed_segment_lock();
	walspeed_segment_unlock();
}

bool
walspeed_segment_exists(XLogSegNo segno, TimeLineID tli)
{
	char		path[MAXPGPATH];

	XLogFilePath(path, tli, segno, wal_segment_size);
	return access(path, F_OK) == 0;
}

/* The caller has seen every unwritten segment up to this one. */
void
walspeed_segment_set_ready(XLogSegNo segno)
{
	if (segno <= pg_atomic_read_u64(&pool->ready))
		return;
	walspeed_segment_await_install();
	pg_atomic_monotonic_advance_u64(&pool->ready, segno);
}

void
walspeed_segment_pin(XLogSegNo segno)
{
	walspeed_segment_lock();
	pool->pinned = segno;
	walspeed_segment_unlock();
}

/* Opens a segment that is pinned or holds reserved WAL, creating it if nobody has. */
int
walspeed_segment_open(XLogSegNo segno, TimeLineID tli, int flags)
{
	char		path[MAXPGPATH];
	int			fd = -1;

	XLogFilePath(path, tli, segno, wal_segment_size);
	if (segno <= pg_atomic_read_membarrier_u64(&pool->ready))
		fd = BasicOpenFile(path, flags);
	if (fd >= 0)
		return fd;

	walspeed_segment_lock();
	if (!walspeed_segment_exists(segno, tli))
	{
		walspeed_stall_begin();
		close(XLogFileInit(segno, tli));
		walspeed_stall_end();
		walspeed_count(WALSPEED_SEGMENTS_CREATED_INLINE, 1);
	}
	fd = BasicOpenFile(path, flags);
	if (fd < 0)
		ereport(PANIC,
				errcode_for_file_access(),
				errmsg("could not open file \"%s\": %m", path));
	walspeed_segment_unlock();
	walspeed_segment_await_install();

	/*
	 * Only if there is no gap: the previous segment's writer may be behind
	 * us.
	 */
	if (segno <= walspeed_xlog_flushed() / wal_segment_size)
		pg_atomic_monotonic_advance_u64(&pool->ready, segno);
	return fd;
}

/* On a primary, removes a segment unless WAL has reached it. */
bool
walspeed_segment_remove_unused(XLogSegNo segno, TimeLineID tli)
{
	char		path[MAXPGPATH];
	bool		removed = false;

	XLogFilePath(path, tli, segno, wal_segment_size);
	walspeed_segment_lock();

	/*
	 * Whoever reserves WAL in the segment after the test below finds it not
	 * ready, and so waits for the lock before opening it.
	 */
	pg_atomic_write_membarrier_u64(&pool->ready, 0);
	if (walspeed_xlog_insert_end() / wal_segment_size < segno && pool->pinned < segno)
		removed = durable_unlink(path, LOG) == 0;
	walspeed_segment_unlock();
	return removed;
}
