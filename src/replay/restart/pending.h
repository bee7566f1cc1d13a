/*-------------------------------------------------------------------------
 *
 * pending.h
 *	  Keeps the buffer pool from showing or losing a pending page.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RESTART_PENDING_H
#define WALSPEED_RESTART_PENDING_H

#include "walspeed/replay/restart/chains.h"

extern void walspeed_pending_evict(const WalspeedChain *chain);
extern void walspeed_pending_finish(WalspeedChain *chain);

#endif							/* WALSPEED_RESTART_PENDING_H */
