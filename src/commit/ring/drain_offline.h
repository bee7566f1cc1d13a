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
#include "walspeed/commit/ring/file.h"

/*
 * Verifies a locked ring, copies its WAL, and lifts the fence. Only its owner
 * writes to the ring. Can be cut short and run again.
 */
extern bool walspeed_ring_drain_offline(WalspeedRingFile *ring, const ControlFileData *control,
								 XLogRecPtr *end_lsn, bool *owned, WalspeedRingProblem *problem);

/* Copies the frames before "end", of a ring that failed verification there. */
extern bool walspeed_ring_drain_prefix(const WalspeedRingFile *ring, WalspeedRingCursor end,
								  WalspeedRingProblem *problem);

#endif							/* WALSPEED_RING_DRAIN_OFFLINE_H */
