/*-------------------------------------------------------------------------
 *
 * behind.h
 *	  Leaves the end-of-recovery checkpoint little to write.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_BEHIND_H
#define WALSPEED_REPLAY_BEHIND_H

#include "walspeed/pool/write.h"

/*
 * For the cleaner, holding no pin. Writes a few pages, so that the caller can see
 * to more urgent work in between. Returns false if nothing is due.
 */
extern bool walspeed_write_behind(const WalspeedWriteHooks *hooks);

/*
 * For the startup process, after the last record and holding no pin. It may exit
 * on a request to shut down. The checkpoint writes whatever this finds busy.
 */
extern void walspeed_write_rest(void (*between_steps) (void));

#endif							/* WALSPEED_REPLAY_BEHIND_H */
