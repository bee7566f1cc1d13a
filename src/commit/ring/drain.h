/*-------------------------------------------------------------------------
 *
 * drain.h
 *	  Moves a primary's WAL from the ring to its segments.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RING_DRAIN_H
#define WALSPEED_RING_DRAIN_H

#include "walspeed/commit/ring/ring_format.h"
#include "walspeed/core/shmem.h"

extern const WalspeedShmem walspeed_drain_shmem;

extern void walspeed_drain_arm(void);

/* The durable cursor has moved. Wakes the drainer if that makes a drain due. */
extern void walspeed_drain_note_progress(WalspeedRingCursor before, WalspeedRingCursor after);

/* Drains once, or waits while another process does, unless frames can reach "end". */
extern void walspeed_drain_make_room(WalspeedRingCursor end);

/* On return, all WAL that was durable is durable in its segments. */
extern void walspeed_drain_all(void);

/* On return, durable WAL up to there can be read from its segments. */
extern void walspeed_drain_for_reader(XLogRecPtr upto);

/* The worker's job, which the WAL writer does when there is no worker. */
extern long walspeed_drain_step(void);
extern void walspeed_drain_stand_in(void);

#endif							/* WALSPEED_RING_DRAIN_H */
