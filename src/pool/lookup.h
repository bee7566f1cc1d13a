/*-------------------------------------------------------------------------
 *
 * lookup.h
 *	  Finds a small relation's buffers without scanning the pool.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_LOOKUP_H
#define WALSPEED_LOOKUP_H

#include "walspeed/core/shmem.h"
#include "walspeed/pool/census.h"

extern const WalspeedShmem walspeed_lookup_shmem;

/*
 * Replay calls this as redo begins and ends. It finds most pages without learning
 * the sizes of their files, so PostgreSQL would scan the pool for every drop.
 */
extern void walspeed_lookup_for_redo(bool wanted);

/* False where PostgreSQL's own code is to run. The functions below need it to be true. */
extern bool walspeed_lookup_enabled(void);

/*
 * The result holds for as long as nobody brings more of the relation's blocks into
 * the pool. So the caller must have it locked exclusively, or have created it.
 */
extern WalspeedResidence walspeed_lookup_residence(RelFileLocator locator);

/* The look-ups that it takes to find all of those buffers. */
extern uint64 walspeed_lookup_count(const WalspeedResidence *residence);

/*
 * Returns whether to make these look-ups, of which "hits" will find a page to
 * write, instead of a scan. It counts the answer for the view, so ask only once.
 */
extern bool walspeed_lookup_pays(uint64 lookups, uint64 hits);

#endif							/* WALSPEED_LOOKUP_H */
