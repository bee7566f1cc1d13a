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
 * For the startup process and pg_walspeed, in the data directory, with the
 * ring locked. Verifies the ring, copies its WAL, and lifts the fence. It can
 * be cut short and run again.
 *
 * "owned" says whether the ring is this directory's own. If not, this
 * directory is a copy, and the ring is left as it is for the original.
 */
extern bool walspeed_ring_drain_offline(WalspeedRingFile *ring, const ControlFileData *control,
										XLogRecPtr *end_lsn, bool *owned, WalspeedRingProblem *problem);

/*
 * For "pg_walspeed discard". Copies the frames before "end", of a ring that
 * failed verification there, and leaves the fence standing.
 */
extern bool walspeed_ring_drain_prefix(const WalspeedRingFile *ring, WalspeedRingCursor end,
									   WalspeedRingProblem *problem);

#endif							/* WALSPEED_RING_DRAIN_OFFLINE_H */
