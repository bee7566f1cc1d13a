/*-------------------------------------------------------------------------
 *
 * append.h
 *	  Takes WAL from the buffers into the ring.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RING_APPEND_H
#define WALSPEED_RING_APPEND_H

#include "access/xlogdefs.h"
#include "walspeed/core/shmem.h"

extern const WalspeedShmem walspeed_append_shmem;

/* In the startup process, once the ring itself is armed. */
extern void walspeed_append_arm(void);

/* The engine's flush and write. WalspeedEngine has the contracts. */
extern void walspeed_append_flush(XLogRecPtr upto, XLogRecPtr ready);
extern bool walspeed_append_write(XLogRecPtr upto, XLogRecPtr ready);

#endif							/* WALSPEED_RING_APPEND_H */
