/*-------------------------------------------------------------------------
 *
 * drain_offline.h
 *	  Copies a crashed ring's WAL into pg_wal.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RING_DRAIN_OFFLINE_H
#define WALSPEED_RING_DRAIN_OFFLINE_H

#include "catalog/pg_control.h"
#include "walspeed/commit/ring/verify.h"

/*
 * For the startup process and pg_walspeed, in the data directory, with the
 * ring locked. Verifies the ring, copies its WAL, keeps any tail, and lifts the
 * fence. It can be cut short and run again. "end_lsn" is where the copy ends.
 *
 * "owned" says whether the ring is this directory's own. If not, this
 * directory is a copy, and the ring is left as it is for the original.
 */
extern bool walspeed_ring_drain_offline(WalspeedRingFile *ring, const ControlFileData *control,
										XLogRecPtr *end_lsn, bool *owned, WalspeedRingProblem *problem);

/*
 * For "pg_walspeed discard". Copies the sound frames of a ring that failed
 * verification, and leaves the fence standing.
 */
extern bool walspeed_ring_drain_prefix(const WalspeedRingFile *ring, WalspeedRingExtent extent,
									   WalspeedRingProblem *problem);

#endif							/* WALSPEED_RING_DRAIN_OFFLINE_H */
