/*-------------------------------------------------------------------------
 *
 * prealloc.h
 *	  Creates segments ahead of need.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_PREALLOC_H
#define WALSPEED_PREALLOC_H

#include "access/xlogdefs.h"
#include "walspeed/core/backoff.h"

/* All of these run in the worker. This returns the milliseconds until more is due. */
extern long walspeed_prealloc_step(void);

/* For an engine with more to do to a segment: is it to be ready by now? */
extern bool walspeed_prealloc_due(XLogSegNo segno);

/* Did this process create it? Then it is durably blank until WAL reaches it. */
extern bool walspeed_prealloc_left_blank(XLogSegNo segno);

/* "Creating" or "preparing" segments has failed with this errno. Pauses, and says why. */
extern void walspeed_prealloc_back_off(WalspeedBackoff *failures, const char *doing, int cause);

#endif							/* WALSPEED_PREALLOC_H */
