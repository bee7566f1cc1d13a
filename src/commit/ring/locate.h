/*-------------------------------------------------------------------------
 *
 * locate.h
 *	  Finds the ring that a fence names.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RING_LOCATE_H
#define WALSPEED_RING_LOCATE_H

#include "walspeed/commit/ring/fence.h"
#include "walspeed/commit/ring/file.h"

typedef struct WalspeedRingSearch
{
	const char *directory;		/* to look in first, or NULL */
	int			held_fd;		/* a ring that the caller has locked already,
								 * or -1 */
	bool		wait;			/* for a lock */
} WalspeedRingSearch;

/*
 * These open a ring for reading, lock it and read its header. The caller
 * closes ring->fd. On failure that is -1, and ring->path is the file that the
 * problem is about.
 */
extern bool walspeed_ring_open(WalspeedRingFile *ring, const char *path,
							   const WalspeedRingSearch *search, WalspeedRingProblem *problem);

/* With the fence's token, at "path" if that is not NULL. */
extern bool walspeed_ring_locate(WalspeedRingFile *ring, const WalspeedFence *fence, const char *path,
								 const WalspeedRingSearch *search, WalspeedRingProblem *problem);

/*
 * Is this directory a restored online backup? Its own WAL makes it consistent,
 * and a fence that came with it is about its source's ring.
 */
extern bool walspeed_ring_is_restored_backup(int held_fd);

#endif							/* WALSPEED_RING_LOCATE_H */
