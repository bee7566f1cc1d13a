/*-------------------------------------------------------------------------
 *
 * in_force.h
 *	  Who writes WAL, and how, as the views tell it.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_IN_FORCE_H
#define WALSPEED_IN_FORCE_H

#include "walspeed/commit/engine.h"
#include "walspeed/commit/tuning/status.h"

typedef struct WalspeedInForce
{
	const char *name;
	const char *reason;			/* in no particular encoding */

	/* NULL for PostgreSQL's own code, and the rest is then unset. */
	const WalspeedEngine *engine;
	WalspeedMethod method;
	uint32		block_size;
	bool		tuned;			/* else the status is all zero */
	WalspeedWriteStatus status;
} WalspeedInForce;

/* The texts are constant or palloc'd. */
extern WalspeedInForce walspeed_in_force(void);

#endif							/* WALSPEED_IN_FORCE_H */
