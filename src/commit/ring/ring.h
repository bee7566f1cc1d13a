/*-------------------------------------------------------------------------
 *
 * ring.h
 *	  The commit engine with one file in front of pg_wal.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RING_H
#define WALSPEED_RING_H

#include "walspeed/commit/engine.h"

extern const WalspeedEngine walspeed_ring_engine;

#endif							/* WALSPEED_RING_H */
