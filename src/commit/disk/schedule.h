/*-------------------------------------------------------------------------
 *
 * schedule.h
 *	  The queue of batches: who writes what, and when it counts as durable.
 *
 * WAL is cut into batches, numbered by tickets:
 *
 *   flushed                             claimed
 *      | head | head + 1 | ... | open - 1 | open
 *      |<-------- in flight ------------->| gathering members
 *
 * Whoever needs WAL past "claimed" joins the open batch. One member claims it,
 * which fixes its range and opens the next, then writes and flushes it with no
 * lock held. The others sleep on the batch's futex until it retires. So a
 * batch is in turn open, claimed, durable and retired, and only the last of
 * those publishes its WAL.
 *
 * Five rules keep this durable:
 *
 * 1. Batches retire in ticket order, since recovery would not get past an
 *    earlier one that is missing. A batch whose write fails never retires, so
 *    nothing after it does.
 * 2. Two writes of one block are never in flight together: the older image
 *    could land last, and erase an acknowledged commit. A batch that starts
 *    within a block writes that block's earlier WAL again, so it waits for the
 *    batch before it.
 * 3. A page's first write zeroes the rest of the page, unless that has been
 *    done ahead. Recovery tells a recycled page by its header, and we write
 *    single blocks. Without the zeros, a new header could be followed by old
 *    records.
 * 4. The batches in flight fit in WALSPEED_MAX_WRITE_AHEAD, which is how far
 *    the start after a crash is sure to erase.
 * 5. Writes in flight together have one method. The kernel keeps direct writes
 *    and the page cache coherent only if they take turns, and it caches in
 *    units that can be far larger than a block.
 *
 * And one keeps it from deadlock: an inserter that needs a buffer waits only
 * for writes that are under way, whose writers wait for no inserter. It never
 * joins the open batch, whose leader might be waiting for its insertion.
 *
 * Only pipeline.c takes part, in a critical section. Each function holds a
 * spinlock briefly, and returns what its caller is to do next. None makes a
 * system call.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_SCHEDULE_H
#define WALSPEED_SCHEDULE_H

#include "port/atomics.h"
#include "walspeed/commit/disk/writer.h"
#include "walspeed/commit/tuning/tuning_policy.h"
#include "walspeed/core/shmem.h"

#define WALSPEED_MAX_BATCHES 8

/* What the schedule remembers of a client between its commits. Zero at first. */
typedef struct WalspeedClient
{
	uint64		ticket;			/* of its last commit, if it is expected back */
	int64		done_ns;		/* when that was durable here */
	int64		released_ns;	/* when a standby last released it; the caller
								 * sets this */
	int64		standby_ns;		/* how long it usually waits for that */
	uint8		promptness;
} WalspeedClient;

/* One caller's need. Padding can need a buffer, so one may arise within another. */
typedef struct WalspeedRequest
{
	XLogRecPtr	upto;			/* needed */
	XLogRecPtr	target;			/* worth writing */
	WalspeedMethod method;
	uint32		block_size;
	bool		joins;			/* false for one that may hold an insertion
								 * lock */
	WalspeedClient *client;		/* NULL unless it is a commit, which alone may
								 * wait for a group or pad */
	WalspeedPlan plan;			/* the tuner's, less what settings forbid */
	int64		write_ns;		/* what a write takes, or 0 if unknown */
	int64		fixed_delay_ns; /* the operator's commit_delay, or -1 */

	/* The scheduler's own; zero at first. */
	bool		arrived;
	bool		prompt;			/* expected to commit again soon */
	uint64		ticket;			/* of the batch joined */
	bool		is_timekeeper;
	XLogRecPtr	padded_at;		/* the batch's end when we last tried to pad
								 * it */
	XLogRecPtr	padded_to;		/* the boundary just reached, if any */
} WalspeedRequest;

typedef enum WalspeedBatchActionKind
{
	WALSPEED_BATCH_DO_NONE,
	WALSPEED_BATCH_DO_SLEEP,
	WALSPEED_BATCH_DO_PAD,		/* then call walspeed_schedule_padded() */
	WALSPEED_BATCH_DO_WRITE,	/* then call walspeed_schedule_written() */
} WalspeedBatchActionKind;

/* What the caller is to do next, with no lock held. */
typedef struct WalspeedBatchAction
{
	WalspeedBatchActionKind kind;
	uint64		ticket;
	pg_atomic_uint32 *futex;

	/* SLEEP */
	uint32		seen;
	int64		timeout_ns;

	/* PAD */
	uint32		max_padding;
	XLogRecPtr	padding_limit;

	/* WRITE */
	WalspeedWrite write;
	uint32		wal_bytes;		/* that no earlier batch had */
	WalspeedPlan mattered;		/* the choices that could have changed it */
	bool		wake_members;	/* some need more than the batch could take */
	bool		wake_walwriter; /* to zero ahead */
} WalspeedBatchAction;

/* The futexes to wake after a write. */
typedef struct WalspeedWakeups
{
	bool		published;
	pg_atomic_uint32 *one_of;	/* one sleeper, to lead the open batch; or
								 * NULL */
	int			count;
	pg_atomic_uint32 *all_of[WALSPEED_MAX_BATCHES];
} WalspeedWakeups;

extern const WalspeedShmem walspeed_schedule_shmem;

/* In the startup process, with all WAL durable up to "end". */
extern void walspeed_schedule_arm(XLogRecPtr end, TimeLineID tli);

/*
 * Call this, and do what it says, until the request's WAL is published. A
 * write must be done and reported whatever happens, as others sleep until it
 * is.
 */
extern WalspeedBatchAction walspeed_schedule_next(WalspeedRequest *request, int64 now_ns);
extern void walspeed_schedule_padded(WalspeedRequest *request, const WalspeedBatchAction *action,
									 XLogRecPtr boundary, uint32 size);
extern WalspeedBatchAction walspeed_schedule_await_head(uint64 ticket);
extern WalspeedWakeups walspeed_schedule_written(const WalspeedBatchAction *action, int64 now_ns);

/* A commit's flush is over. This starts the clock on its client's return. */
extern void walspeed_schedule_committed(const WalspeedRequest *request, int64 now_ns);

/*
 * Zeroing ahead, for the WAL writer only. If the first returns true, do the
 * write and call the second. With "unasked", for tests, no batch need have
 * asked for it.
 */
extern bool walspeed_schedule_begin_zeroing(WalspeedWrite *write, bool unasked);
extern WalspeedWakeups walspeed_schedule_end_zeroing(const WalspeedWrite *write);

#endif							/* WALSPEED_SCHEDULE_H */
