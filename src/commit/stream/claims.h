/*-------------------------------------------------------------------------
 *
 * claims.h
 *	  Which of the frames that the primary is writing may be sent early.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_CLAIMS_H
#define WALSPEED_CLAIMS_H

#include "access/xlogdefs.h"
#include "walspeed/core/shmem.h"

/* Consecutive frames, each of which begins with a fork point. */
typedef struct WalspeedClaims
{
	XLogRecPtr	start;
	XLogRecPtr	end;
} WalspeedClaims;

extern const WalspeedShmem walspeed_claims_shmem;

/*
 * The next two are for the ring, are safe in a critical section, and take one
 * load if nobody sends early.
 *
 * A flush of WAL up to "upto" would end its frame at "ready", before which all
 * insertions have finished. This returns a better such position if it can: one
 * at which a fork point begins. The caller holds no insertion lock.
 */
extern XLogRecPtr walspeed_claims_choose_end(XLogRecPtr upto, XLogRecPtr ready);

/* The caller has claimed this frame, is about to write it, and holds no spinlock. */
extern void walspeed_claims_announce(XLogRecPtr start, XLogRecPtr end);

/* The latest such frames, whose WAL is in the buffers unless it has been flushed. */
extern WalspeedClaims walspeed_claims(void);

#endif							/* WALSPEED_CLAIMS_H */
