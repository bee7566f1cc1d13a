/*-------------------------------------------------------------------------
 *
 * store.h
 *	  The running server's ring: its shared state, and all writes to it.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RING_STORE_H
#define WALSPEED_RING_STORE_H

#include "storage/spin.h"
#include "walspeed/commit/ring/ring_format.h"
#include "walspeed/core/shmem.h"

typedef struct WalspeedRingShared
{
	/*
	 * Only one process at a time arms, drains or disarms, and so changes
	 * this.
	 */
	WalspeedRingHeader header;
	bool		overwrites_in_place;

	slock_t		mutex;			/* protects what follows, and append.c's queue */
	bool		armed;
	WalspeedRingCursor durable; /* the end of the frames that count */
	WalspeedRingCursor drained; /* space before this may be reused */
} WalspeedRingShared;

/* NULL under any other engine. */
extern WalspeedRingShared *walspeed_ring;

extern const WalspeedShmem walspeed_ring_store_shmem;

extern void walspeed_ring_store_startup(void);

/* Returns whether the ring is armed, and its cursors. */
extern bool walspeed_ring_store_cursors(WalspeedRingCursor *drained, WalspeedRingCursor *durable);

/* This process's descriptor, which may be open for direct I/O. */
extern int	walspeed_ring_store_fd(void);

/* WAL is durable in pg_wal up to "end". From here on, the cluster depends on the ring. */
extern const char *walspeed_ring_store_arm(XLogRecPtr end, TimeLineID tli, uint32 flags);

/*
 * WAL is durable in pg_wal up to the cursor, so the frames before it may be
 * overwritten. "anchor" ends some of that WAL that is not all zeros, or is invalid.
 */
extern void walspeed_ring_store_release(WalspeedRingCursor drained, XLogRecPtr anchor);

/* All has been released. */
extern void walspeed_ring_store_disarm(void);

/* Put a frame's WAL here, then write it. The write is durable, or PANICs. */
extern char *walspeed_ring_store_payload(void);
extern void walspeed_ring_store_write(WalspeedRingCursor at, uint32 length, XLogRecPtr durable);

extern void walspeed_ring_store_look_ahead(void);

#endif							/* WALSPEED_RING_STORE_H */
