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

/* In the startup process, once the ring itself is armed. */
extern void walspeed_drain_arm(void);

/*
 * append.c has published more frames. Wakes the drainer if that makes a drain
 * due.
 */
extern void walspeed_drain_note_progress(WalspeedRingCursor before, WalspeedRingCursor after);

/*
 * For a writer that finds the ring too full for frames to reach "end". Drains
 * once, or waits while another process does, and the caller then looks again.
 * It may hold an insertion lock, since a drain waits for no inserter, but not
 * the ring's mutex.
 */
extern void walspeed_drain_make_room(WalspeedRingCursor end);

/*
 * For checkpoints, segment switches and shutdown. On return, all WAL that was
 * published before the call is durable in its segments.
 */
extern void walspeed_drain_all(void);

/*
 * For WALRead(). On return, published WAL up to there can be read from its
 * segments.
 */
extern void walspeed_drain_for_reader(XLogRecPtr upto);

/*
 * The worker's job. The WAL writer calls the second in every round, and does
 * that job if no worker runs.
 */
extern long walspeed_drain_step(void);
extern void walspeed_drain_stand_in(void);

#endif							/* WALSPEED_RING_DRAIN_H */
