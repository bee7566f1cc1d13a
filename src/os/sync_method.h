/*-------------------------------------------------------------------------
 *
 * sync_method.h
 *	  The ways to make a write durable, and their cost on a device.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_SYNC_METHOD_H
#define WALSPEED_SYNC_METHOD_H

#include "walspeed/os/device.h"

typedef enum WalspeedSync
{
	WALSPEED_SYNC_NONE,			/* fsync = off */
	WALSPEED_SYNC_FSYNC,
	WALSPEED_SYNC_FDATASYNC,
	WALSPEED_SYNC_OPEN_SYNC,
	WALSPEED_SYNC_OPEN_DATASYNC,
	WALSPEED_SYNC_OPEN_DIRECT,
	WALSPEED_SYNC_MSYNC,
	WALSPEED_SYNC_CACHE_FLUSH,
} WalspeedSync;

typedef struct WalspeedMethod
{
	WalspeedSync sync;
	bool		direct;
} WalspeedMethod;

extern const char *walspeed_sync_name(WalspeedSync sync);
extern int	walspeed_method_open_flags(WalspeedMethod method);
extern uint32 walspeed_method_block_size(WalspeedMethod method, const WalspeedDevice *device);
extern int	walspeed_sync_flush(WalspeedSync sync, int fd);
extern int64 walspeed_method_time(const char *path, WalspeedMethod method, size_t size, off_t offset);

static inline bool
walspeed_method_equal(WalspeedMethod a, WalspeedMethod b)
{
	return a.sync == b.sync && a.direct == b.direct;
}

/* Is a write durable only after walspeed_sync_flush()? */
static inline bool
walspeed_sync_is_separate(WalspeedSync sync)
{
	return sync == WALSPEED_SYNC_FSYNC || sync == WALSPEED_SYNC_FDATASYNC;
}

/* Is it for stores to a mapping, and not for writes? */
static inline bool
walspeed_sync_is_mapped(WalspeedSync sync)
{
	return sync == WALSPEED_SYNC_MSYNC || sync == WALSPEED_SYNC_CACHE_FLUSH;
}

#endif							/* WALSPEED_SYNC_METHOD_H */
