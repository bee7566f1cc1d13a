/*-------------------------------------------------------------------------
 *
 * crosscheck.h
 *	  With assertions on, scans the pool for what look-ups should have found.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_CROSSCHECK_H
#define WALSPEED_CROSSCHECK_H

#include "storage/smgr.h"

/*
 * Call one straight after the look-ups, with the relations still locked. Each
 * PANICs at a buffer that was missed. The first two allocate memory, so only the
 * last may be called in a critical section.
 */
#ifdef USE_ASSERT_CHECKING
extern void walspeed_crosscheck_flushed(SMgrRelation *rels, int nrels);
extern void walspeed_crosscheck_dropped(SMgrRelation *rels, int nrels);
extern void walspeed_crosscheck_truncated(SMgrRelation rel, ForkNumber fork, BlockNumber first);
#else
#define walspeed_crosscheck_flushed(rels, nrels) ((void) 0)
#define walspeed_crosscheck_dropped(rels, nrels) ((void) 0)
#define walspeed_crosscheck_truncated(rel, fork, first) ((void) 0)
#endif

#endif							/* WALSPEED_CROSSCHECK_H */
