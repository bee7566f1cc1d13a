/*-------------------------------------------------------------------------
 *
 * tail.h
 *	  The unconfirmed WAL that a standby finds in its ring after a crash.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_TAIL_H
#define WALSPEED_TAIL_H

#include "catalog/pg_control.h"
#include "walspeed/core/shmem.h"

extern const WalspeedShmem walspeed_tail_shmem;

/* In the startup process, after any crashed ring is drained. Failure is FATAL. */
extern void walspeed_tail_startup(const ControlFileData *control);

/*
 * Any process may call these. While a tail is held, the WAL receiver must take
 * no early WAL, since a crash could not keep a second tail. Once the size is
 * zero, it stays so until the next crash.
 */
extern uint64 walspeed_tail_bytes(void);

static inline bool
walspeed_tail_is_held(void)
{
	return walspeed_tail_bytes() > 0;
}

#endif							/* WALSPEED_TAIL_H */
