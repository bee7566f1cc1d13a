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
#include "walspeed/commit/tuning/tuning_policy.h"
#include "walspeed/core/shmem.h"
#include "walspeed/os/sync_method.h"

typedef struct WalspeedRingShared
{
	/*
	 * Only one process at a time changes this: the startup process, the WAL
	 * receiver, the holder of drain.c's lock, or the checkpointer at
	 * shutdown. The fields that others read, such as the size and the token,
	 * do not change while the ring is armed.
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

/*
 * In the startup process, after any crashed ring is drained. Leaves the ring
 * idle.
 */
extern void walspeed_ring_store_startup(void);

/* Returns whether the ring is armed, and its cursors. It takes the mutex. */
extern bool walspeed_ring_store_cursors(WalspeedRingCursor *drained, WalspeedRingCursor *durable);

/* How this process writes frames at present. */
extern WalspeedMethod walspeed_ring_store_method(void);

/*
 * This process's descriptor, which may be open for direct I/O. A call after a
 * reload may close it and open another.
 */
extern int	walspeed_ring_store_fd(void);

/* On a block device, what the settings leave to the tuner. */
extern WalspeedPlan walspeed_ring_store_open_choices(void);

/*
 * For the startup process or a WAL receiver, with WAL durable in pg_wal up to
 * "end". If this returns NULL, the cluster depends on the ring from here on.
 * Otherwise it returns why not, palloc'd.
 */
extern const char *walspeed_ring_store_arm(XLogRecPtr end, TimeLineID tli, uint32 flags);

/*
 * The caller has made WAL durable in pg_wal up to the cursor. This notes that
 * in the header, and then lets the frames before it be overwritten. "anchor"
 * ends some of that WAL that is not all zeros, or is invalid.
 */
extern void walspeed_ring_store_release(WalspeedRingCursor drained, XLogRecPtr anchor);

/*
 * For a WAL receiver with no frame in flight, to drain or to stop. This releases
 * every frame, also those with WAL past "kept", which is lost. The caller has
 * made WAL durable in pg_wal that far, and has reported no more.
 */
extern void walspeed_ring_store_forget(XLogRecPtr kept);

/*
 * Frees the cluster of the ring. The caller has released every frame, and
 * nobody writes another.
 */
extern void walspeed_ring_store_disarm(void);

/*
 * Put a frame's WAL in this process's buffer, and then write it. The caller
 * has claimed the space at "at", and passes the position that was published
 * when it did. On return the frame is durable; a failure is a PANIC.
 */
extern char *walspeed_ring_store_payload(void);
extern void walspeed_ring_store_write(WalspeedRingCursor at, uint32 length, XLogRecPtr durable);

/* The same for a frame that may reach past what the primary has confirmed. */
extern void walspeed_ring_store_write_early(WalspeedRingCursor at, uint32 length, XLogRecPtr durable,
											XLogRecPtr confirmed);

/* The engine's look_ahead. */
extern void walspeed_ring_store_look_ahead(void);

#endif							/* WALSPEED_RING_STORE_H */
