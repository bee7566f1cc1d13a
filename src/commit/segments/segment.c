/*-------------------------------------------------------------------------
 *
 * segment.c
 *	  Opening segment files, while others may be creating them.
 *
 *   prealloc.c         the worker creates segments ahead, and gives them back
 *   prealloc_policy.c  how many
 *   blank.c            filling one with zeros
 *   recycle.c          which old ones are fit to be used again
 *   archive.c          marking those that the archiver was never told of
 *
 * docs/internals/commit.md has the design.
 *
 * As in stock, opening a segment that exists takes no lock. ControlFileLock is
 * held while pg_control is synced, and the worker waits for it with our own lock
 * held, so only a process that finds its segment missing may wait for either.
 *
 * A segment can be opened as soon as it is renamed, but WAL must not be
 * acknowledged from it until the name is durable: a power cut could otherwise take
 * the whole file. Whoever opens it that early syncs the directory, rather than
 * wait for the installer to.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <unistd.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "storage/fd.h"
#include "storage/lwlock.h"
#include "walspeed/commit/segments/segment.h"
#include "walspeed/commit/xlog_access.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/stats.h"
#include "walspeed/seams.h"

#define NO_SEGMENT PG_UINT64_MAX

typedef struct Segments
{
	/* Held to create or remove a segment. Taken before ControlFileLock. */
	LWLock		lock;

	/* The last segment that the mapped engine has begun to prepare. */
	pg_atomic_uint64 pinned;

	/* The segment that the lock's holder may be about to remove. */
	pg_atomic_uint64 doomed;

	/* Segments before this have durable names. Set under ControlFileLock. */
	pg_atomic_uint64 first_unsynced;
} Segments;

static Segments *segments;

static void
init_shmem(void *memory)
{
	segments = memory;
	LWLockInitialize(&segments->lock, LWLockNewTrancheId());
	LWLockRegisterTranche(segments->lock.tranche, "WalspeedSegment");
	pg_atomic_init_u64(&segments->pinned, 0);
	pg_atomic_init_u64(&segments->doomed, NO_SEGMENT);
	pg_atomic_init_u64(&segments->first_unsynced, NO_SEGMENT);
}

const WalspeedShmem walspeed_segment_shmem = {
	.name = "walspeed segments",
	.size = sizeof(Segments),
	.init = init_shmem,
};

void
walspeed_segment_lock(void)
{
	LWLockAcquire(&segments->lock, LW_EXCLUSIVE);
}

void
walspeed_segment_unlock(void)
{
	LWLockRelease(&segments->lock);
}

/*
 * InstallXLogFileSegment() calls this, under ControlFileLock, before it gives
 * a file this segment's name. The barrier pairs with the one in
 * walspeed_segment_opened(): whoever finds the name finds this too.
 */
void
walspeed_segment_installing(XLogSegNo segno)
{
	pg_atomic_write_membarrier_u64(&segments->first_unsynced,
								   Min(segno, pg_atomic_read_u64(&segments->first_unsynced)));
}

/*
 * It calls this once the directory has been synced, which also covers any
 * earlier try that failed.
 */
void
walspeed_segment_installed(void)
{
	pg_atomic_write_u64(&segments->first_unsynced, NO_SEGMENT);
}

/*
 * An engine or the WAL receiver has opened this segment, and on return its
 * name is durable. The barrier pairs with the one in
 * walspeed_segment_installing().
 */
void
walspeed_segment_opened(XLogSegNo segno)
{
	if (segno >= pg_atomic_read_membarrier_u64(&segments->first_unsynced) && !WALSPEED_FAULT(NO_NAME_FLUSH))
		fsync_fname(XLOGDIR, true);
}

/*
 * The startup process calls this at a timeline switch, before it removes the
 * old timeline's later segments. The worker checks the timeline under the
 * lock, so once this returns it adds no segment to the old one, where that
 * would later be archived as if it held WAL.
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

void
walspeed_segment_pin(XLogSegNo segno)
{
	pg_atomic_write_u64(&segments->pinned, segno);
}

/* The caller holds the lock. */
static int
open_or_create(XLogSegNo segno, TimeLineID tli, const char *path, int flags)
{
	int			fd;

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
	return fd;
}

/*
 * Opens a segment that is pinned or holds reserved WAL, creating it if nobody
 * has. Any other might be removed while it is open. The caller closes the
 * descriptor. This does not return on failure.
 */
int
walspeed_segment_open(XLogSegNo segno, TimeLineID tli, int flags)
{
	char		path[MAXPGPATH];
	int			fd = -1;

	XLogFilePath(path, tli, segno, wal_segment_size);
	while (fd < 0)
	{
		/* The barrier pairs with those in walspeed_segment_remove_unused(). */
		if (segno != pg_atomic_read_membarrier_u64(&segments->doomed))
			fd = BasicOpenFile(path, flags);

		/*
		 * The holder may be creating this very segment. Then do not queue
		 * behind whoever wants a later one.
		 */
		if (fd < 0 && LWLockAcquireOrWait(&segments->lock, LW_EXCLUSIVE))
		{
			fd = open_or_create(segno, tli, path, flags);
			walspeed_segment_unlock();
		}
	}
	walspeed_segment_opened(segno);
	return fd;
}

/*
 * On a primary, removes a segment unless WAL has reached it, or it is pinned.
 * The caller must not hold the lock. A writer that had it open would otherwise
 * go on to acknowledge commits in a file with no name.
 */
bool
walspeed_segment_remove_unused(XLogSegNo segno, TimeLineID tli)
{
	char		path[MAXPGPATH];
	bool		removed = false;

	XLogFilePath(path, tli, segno, wal_segment_size);
	walspeed_segment_lock();

	/*
	 * Whoever reserves WAL in the segment, or pins it, after the test below
	 * finds it doomed or gone. The barriers pair with the one in
	 * walspeed_segment_open().
	 */
	pg_atomic_write_membarrier_u64(&segments->doomed, segno);
	if (walspeed_xlog_insert_end() / wal_segment_size < segno && pg_atomic_read_u64(&segments->pinned) < segno)
		removed = durable_unlink(path, LOG) == 0;
	pg_atomic_write_membarrier_u64(&segments->doomed, NO_SEGMENT);
	walspeed_segment_unlock();
	return removed;
}
