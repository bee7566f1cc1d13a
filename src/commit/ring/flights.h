/*-------------------------------------------------------------------------
 *
 * flights.h
 *	  The frames that a WAL receiver has on their way to the ring.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RING_FLIGHTS_H
#define WALSPEED_RING_FLIGHTS_H

#include "walspeed/commit/ring/ring_format.h"

/*
 * These are for the WAL receiver alone, with the ring armed. They advance the
 * ring's "durable" cursor over an unbroken run of durable frames, and any
 * failure is a PANIC.
 */

/* Does a frame go on by itself once it has begun? A reload can change that. */
extern bool walspeed_flights_overlap(void);

/* Where the next frame starts. */
extern WalspeedRingCursor walspeed_flights_end(void);

/* May a frame with that much WAL begin now? If not, some are in flight. */
extern bool walspeed_flights_admit(uint32 length);

/*
 * Begins a frame, which was admitted and for which the ring has room, with the
 * WAL in walspeed_ring_store_payload(). That buffer is free again on return.
 * The primary has confirmed WAL up to "confirmed".
 */
extern void walspeed_flights_begin(uint32 length, XLogRecPtr confirmed);

/* Takes note of the frames that have become durable, or waits for all. */
extern void walspeed_flights_collect(bool all);

/* A descriptor that is readable when there is a frame to collect, or -1 if none is in flight. */
extern int	walspeed_flights_event_fd(void);

#endif							/* WALSPEED_RING_FLIGHTS_H */
