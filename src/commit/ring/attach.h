/*-------------------------------------------------------------------------
 *
 * attach.h
 *	  The ring at the start of a server, whichever engine is in force.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RING_ATTACH_H
#define WALSPEED_RING_ATTACH_H

#include "catalog/pg_control.h"
#include "walspeed/commit/ring/file.h"

/*
 * This data directory's ring. The postmaster locks it, and its children
 * inherit the descriptor, so the lock lasts until the last of them is gone.
 * Its fd is -1 if there is none.
 */
extern WalspeedRingFile walspeed_own_ring;

/*
 * Gives the absolute path of walspeed.ring_directory and returns true, or that
 * of its parent if only that exists yet. It changes nothing. A setting that
 * cannot be used raises an ERROR, which ends a postmaster.
 */
extern bool walspeed_ring_examine_directory(char *directory);

/*
 * Sets walspeed_own_ring up, in the postmaster, at each start and after each crash. Without
 * "create", it opens only a ring that exists. Failure here, and below, is
 * FATAL.
 */
extern void walspeed_ring_attach(bool create);

/* Gives up this process's share of the lock on the ring. */
extern void walspeed_ring_detach(void);

/*
 * In the startup process, before it reads any WAL. Drains whatever ring the
 * data directory depends on, so that pg_wal alone holds every commit.
 */
extern void walspeed_ring_recover(const ControlFileData *control);

/* After that, gives the ring its size, and returns an idle header with that unit. */
extern WalspeedRingHeader walspeed_ring_provide(uint32 unit);

#endif							/* WALSPEED_RING_ATTACH_H */
