/*-------------------------------------------------------------------------
 *
 * fence.h
 *	  The mark of a data directory that depends on a ring.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RING_FENCE_H
#define WALSPEED_RING_FENCE_H

#include "walspeed/commit/ring/problem.h"
#include "walspeed/commit/ring/ring_format.h"

#define WALSPEED_FENCE_DIR "pg_replslot/WAL-RING-NOT-DRAINED"

/* The file "ring" in that directory. Part of the format. */
typedef struct WalspeedFence
{
	uint64		magic;
	uint32		version;
	pg_crc32c	crc;			/* of all that follows it */
	WalspeedRingToken token;
	char		path[WALSPEED_RING_PATH_BYTES]; /* of the ring; absolute */
	char		directory[WALSPEED_RING_PATH_BYTES];	/* as it was set; may be
														 * relative */
} WalspeedFence;

/* If that cannot be found out, it does: a wrong "no" would lose commits. */
extern bool walspeed_fence_exists(void);

/* The caller of this, and of the rest, is in the data directory. */
extern bool walspeed_fence_read(WalspeedFence *fence, WalspeedRingProblem *problem);

/*
 * Both are atomic and durable, and allocate no memory. Before removing the
 * fence, the caller must have made the ring's WAL durable in pg_wal, or have
 * given it up.
 */
extern bool walspeed_fence_create(const WalspeedRingToken *token, const char *path,
								  const char *directory, WalspeedRingProblem *problem);
extern bool walspeed_fence_remove(WalspeedRingProblem *problem);

/*
 * The same for any fence, given its directory. It is raised with one file and
 * a README, and more files can be added.
 */
extern bool walspeed_fence_raise(const char *fence, const char *name, const void *content, Size size,
								 const char *readme, WalspeedRingProblem *problem);
extern bool walspeed_fence_add(const char *fence, const char *name, const void *content, Size size,
							   WalspeedRingProblem *problem);
extern bool walspeed_fence_lift(const char *fence, WalspeedRingProblem *problem);

#endif							/* WALSPEED_RING_FENCE_H */
