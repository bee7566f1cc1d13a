/*-------------------------------------------------------------------------
 *
 * commit_waits.h
 *	  How long commits wait for their flush, and for a synchronous standby.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_COMMIT_WAITS_H
#define WALSPEED_COMMIT_WAITS_H

#include "walspeed/core/shmem.h"

typedef struct WalspeedCommitWaits
{
	uint64		commits;
	uint64		wait_ns;
} WalspeedCommitWaits;

extern const WalspeedShmem walspeed_commit_waits_shmem;

/*
 * Before a commit's flush. The result is for walspeed_commit_wait_end(), and is
 * 0 if this commit is not timed. "brief" says that a flush takes so little time
 * that reading the clock would add to it.
 */
extern int64 walspeed_commit_wait_begin(bool brief);

/*
 * Running totals of the timed waits that all processes, or all but this one,
 * have finished. No reset lowers them. The two are not read at one instant.
 */
extern WalspeedCommitWaits walspeed_commit_waits_of_all(void);
extern WalspeedCommitWaits walspeed_commit_waits_of_others(void);

/* When a standby last released a commit of this process, or 0. */
extern int64 walspeed_standby_released_ns(void);

#endif							/* WALSPEED_COMMIT_WAITS_H */
