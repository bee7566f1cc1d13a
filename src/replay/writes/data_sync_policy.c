/*-------------------------------------------------------------------------
 *
 * data_sync_policy.c
 *	  Whether to sync a whole file system, or each of our files on it.
 *
 * An fsync of each file costs a flush apiece, and is what stock does by default.
 * syncfs costs all that anyone has left unwritten. Every guess here errs towards
 * stock's way.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/int.h"
#include "walspeed/replay/writes/data_sync_policy.h"

/* 50 MB/s: the data may be scattered, and the disk slow. */
#define WRITE_NS_PER_BYTE 20.0

/* With nothing to write, syncfs still commits the journal and visits the inodes. */
#define SYNCFS_COST_IN_FILES 16

static int
compare_ns(const void *a, const void *b)
{
	return pg_cmp_s64(*(const int64 *) a, *(const int64 *) b);
}

/* The lower quartile: the slower calls were writing data, which syncfs must too. */
int64
walspeed_typical_fsync_ns(int64 *samples_ns)
{
	qsort(samples_ns, WALSPEED_FSYNC_SAMPLES, sizeof(int64), compare_ns);
	return samples_ns[WALSPEED_FSYNC_SAMPLES / 4];
}

bool
walspeed_syncfs_is_cheaper(int64 files_left, int64 fsync_ns, int64 unwritten_bytes)
{
	return unwritten_bytes >= 0 &&
		unwritten_bytes * WRITE_NS_PER_BYTE < (double) (files_left - SYNCFS_COST_IN_FILES) * fsync_ns;
}
