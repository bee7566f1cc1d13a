/*-------------------------------------------------------------------------
 *
 * mapped.h
 *	  The commit engine for pg_wal on persistent memory.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_MAPPED_H
#define WALSPEED_MAPPED_H

#include "walspeed/commit/engine.h"

extern const WalspeedEngine walspeed_mapped_engine;

#endif							/* WALSPEED_MAPPED_H */
