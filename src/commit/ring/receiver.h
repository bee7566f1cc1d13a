/*-------------------------------------------------------------------------
 *
 * receiver.h
 *	  Lets a standby's WAL receiver acknowledge from the ring.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RING_RECEIVER_H
#define WALSPEED_RING_RECEIVER_H

#include "walspeed/commit/engine.h"

extern const WalspeedReceiver walspeed_ring_receiver;

#endif							/* WALSPEED_RING_RECEIVER_H */
