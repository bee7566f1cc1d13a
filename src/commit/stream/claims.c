/*-------------------------------------------------------------------------
 *
 * claims.c
 *	  Which of the frames that the primary is writing may be sent early.
 *
 * This is rule 7. A crash leaves the primary whole frames only, so any WAL that
 * it loses begins where a frame does. If a fork point lies there, then no server
 * can pass from what the primary kept to what it lost without meeting a record
 * that a promotion has made into a change of timeline.
 *
 * A flush asks for a fork point at the end of WAL, and ends its frame there. The
 * next record to be inserted brings it along, so an idle server has none waiting
 * to be flushed. A frame that begins with anything else is just not sent early.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "replication/walsender.h"
#include "storage/spin.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/stream/claims.h"
#include "walspeed/commit/stream/fork_point.h"
#include "walspeed/commit/stream/standing.h"
#include "walspeed/commit/xlog_access.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/injection.h"
#include "walspeed/seams.h"

static struct
{
	slock_t		mutex;
	WalspeedClaims claims;
	pg_atomic_uint32 checkpointing;
}		   *shared;

static void
init_shmem(void *memory)
{
	shared = memory;
	SpinLockInit(&shared->mutex);
	pg_atomic_init_u32(&shared->checkpointing, false);
}

const WalspeedShmem walspeed_claims_shmem = {
	.name = "walspeed claims",
	.size = sizeof(*shared),
	.init = init_shmem,
};

XLogRecPtr
walspeed_claims_choose_end(XLogRecPtr upto, XLogRecPtr ready)
{
	XLogRecPtr	end;

	if (walspeed_standing_count(WALSPEED_EARLY_SENDING) == 0 ||
		(end = walspeed_xlog_want_fork_point(upto, upto + WALSPEED_RIDE_ALONG_BYTES)) == InvalidXLogRecPtr)
		return ready;
	if (end > ready)
		(void) walspeed_xlog_wait_insertions(end);
	return end;
}

/*
 * CreateCheckPoint() calls this before it inserts its record, and again when
 * that is flushed. The record names this timeline, so no promotion could adopt
 * it into the next, and its frame is not sent early. Whoever claims that frame
 * has waited for the insertion, and so sees the flag.
 */
void
walspeed_claims_checkpointing(bool is_logging)
{
	pg_atomic_write_membarrier_u32(&shared->checkpointing, is_logging && !WALSPEED_FAULT(CHECKPOINT_EARLY));
}

/* Frames may be announced out of order. One that is forgotten is only sent late. */
void
walspeed_claims_announce(XLogRecPtr start, XLogRecPtr end)
{
	WalspeedClaims *claims = &shared->claims;
	Size		buffered;

	if (walspeed_standing_count(WALSPEED_EARLY_SENDING) == 0)
		return;
	if (!pg_atomic_read_u32(&shared->checkpointing) &&
		(walspeed_is_fork_point(start, walspeed_xlog_buffer(start, &buffered), end - start) ||
		 WALSPEED_FAULT(NO_FORK_POINT)))
	{
		SpinLockAcquire(&shared->mutex);
		if (start > claims->end || end == claims->start)
			claims->start = start;
		claims->end = Max(claims->end, end);
		SpinLockRelease(&shared->mutex);
		WalSndWakeup(true, false);
	}
	WALSPEED_INJECTION_POINT("early-before-write");
}

WalspeedClaims
walspeed_claims(void)
{
	WalspeedClaims claims;

	SpinLockAcquire(&shared->mutex);
	claims = shared->claims;
	SpinLockRelease(&shared->mutex);
	return claims;
}
