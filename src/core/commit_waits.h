/*-------------------------------------------------------------------------
 *
 * commit_waits.h
 *	  How long commits wait for their flush.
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

/* Around a commit's flush. The second takes what the first returned. */
extern int64 walspeed_commit_wait_begin(void);
extern void walspeed_commit_wait_end(int64 began_ns);

/*
 * Running totals of the waits that other processes have finished, for skip/.
 * The two are not read at one instant.
 */
extern WalspeedCommitWaits walspeed_commit_waits_of_others(void);

#endif							/* WALSPEED_COMMIT_WAITS_H */
