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

/* This data directory's ring, locked by the postmaster. Its fd is -1 if there is none. */
extern WalspeedRingFile walspeed_own_ring;

/* In the postmaster, at each start and after each crash. */
extern void walspeed_ring_attach(bool create);

/* Gives up this process's share of the lock on the ring. */
extern void walspeed_ring_detach(void);

/* In the startup process: drains whatever ring the data directory depends on. */
extern void walspeed_ring_recover(const ControlFileData *control);

/* After that, gives the ring its size, and returns an idle header with that unit. */
extern WalspeedRingHeader walspeed_ring_provide(uint32 unit);

#endif							/* WALSPEED_RING_ATTACH_H */
