/*-------------------------------------------------------------------------
 *
 * append.c
 *	  Takes WAL from the buffers into the ring.
 *
 * Whoever needs WAL that is in no frame yet claims the next one, and writes it
 * with no lock held. Frames share no block, so several can be in flight at
 * once, and a commit waits for only one write.
 *
 * A frame is in turn claimed, written and retired. Frames retire in the order
 * of their tickets, and only that publishes their WAL, because the drain after
 * a crash stops at the first frame that is missing. One whose write fails
 * never retires, so nothing after it does.
 *
 * A frame's writer waits for no inserter, so an inserter may safely wait for
 * it.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <limits.h>

#include "miscadmin.h"
#include "replication/walsender.h"
#include "utils/wait_event.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/medium.h"
#include "walspeed/commit/method.h"
#include "walspeed/commit/ring/append.h"
#include "walspeed/commit/ring/drain.h"
#include "walspeed/commit/ring/store.h"
#include "walspeed/commit/stream/claims.h"
#include "walspeed/commit/tuning/tuner.h"
#include "walspeed/commit/xlog_access.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/injection.h"
#include "walspeed/core/stats.h"
#include "walspeed/os/futex.h"

/* With more committers than this, they form groups. */
#define MAX_FLIGHTS 8

/* Long enough for a running process to put a small frame in persistent memory. */
#define SPINS 100

StaticAssertDecl(MAX_FLIGHTS <= WALSPEED_RING_MAX_IN_FLIGHT, "verify.c would take a torn frame for damage");

/* A frame in flight. It starts where the one before it ends. */
typedef struct Flight
{
	WalspeedRingCursor end;
	bool		written;
	pg_atomic_uint32 retirements;	/* a futex */
	pg_atomic_uint32 sleepers;
} Flight;

/* Protected by walspeed_ring->mutex. */
typedef struct Queue
{
	WalspeedRingCursor claimed; /* where the next frame will start */
	XLogRecPtr	wanted;			/* by those who found no flight free */
	uint64		oldest;			/* tickets from here up to "next" are in
								 * flight */
	uint64		next;
	Flight		flights[MAX_FLIGHTS];
} Queue;

static Queue *queue;

static inline Flight *
flight_of(uint64 ticket)
{
	return &queue->flights[ticket % MAX_FLIGHTS];
}

static void
init_shmem(void *memory)
{
	queue = memory;
	for (int i = 0; i < MAX_FLIGHTS; i++)
	{
		pg_atomic_init_u32(&queue->flights[i].retirements, 0);
		pg_atomic_init_u32(&queue->flights[i].sleepers, 0);
	}
}

const WalspeedShmem walspeed_append_shmem = {
	.name = "walspeed ring queue",
	.size = sizeof(Queue),
	.init = init_shmem,
};

void
walspeed_append_arm(void)
{
	queue->claimed = walspeed_ring->durable;
}

/* How many frames may be in flight. It can fall below the number that are. */
static int
max_flights(void)
{
	if (walspeed_medium != WALSPEED_MEDIUM_BLOCK)
		return MAX_FLIGHTS;
	return walspeed_method_device()->overlaps_flushes &&
		(walspeed_tuner_plan() & (WALSPEED_PLAN_OVERLAP | WALSPEED_PLAN_BULK)) ? MAX_FLIGHTS : 1;
}

/* Releases the mutex, and waits for a ticket to retire. May return early. */
static void
await_ticket(uint64 ticket)
{
	Flight	   *flight = flight_of(ticket);
	uint32		seen = pg_atomic_read_u32(&flight->retirements);

	SpinLockRelease(&walspeed_ring->mutex);
	for (int i = 0; i < SPINS && walspeed_medium != WALSPEED_MEDIUM_BLOCK; i++)
	{
		if (pg_atomic_read_u32(&flight->retirements) != seen)
			return;
		pg_spin_delay();
	}

	/*
	 * This barrier pairs with the one in retire(). We count ourselves and
	 * then the kernel tests "retirements"; retire() advances that and then
	 * reads our count. So either it wakes us, or we do not fall asleep.
	 */
	pg_atomic_fetch_add_u32(&flight->sleepers, 1);
	pgstat_report_wait_start(walspeed_stats->wait_flush);
	walspeed_futex_wait(&flight->retirements, seen, 0);
	pgstat_report_wait_end();
	pg_atomic_fetch_sub_u32(&flight->sleepers, 1);
}

/*
 * Notes that a frame is durable, and publishes every frame that no longer has
 * an unwritten one before it.
 */
static void
retire(uint64 ticket)
{
	WalspeedRingCursor before;
	WalspeedRingCursor after;
	uint64		first;
	uint64		stop;

	SpinLockAcquire(&walspeed_ring->mutex);
	Assert(ticket >= queue->oldest && ticket < queue->next);
	Assert(!flight_of(ticket)->written);
	flight_of(ticket)->written = true;
	before = after = walspeed_ring->durable;
	for (first = stop = queue->oldest; stop < queue->next && flight_of(stop)->written; stop++)
	{
		after = flight_of(stop)->end;

		/* Pairs with await_ticket(), through the test of "sleepers" below. */
		pg_atomic_fetch_add_u32(&flight_of(stop)->retirements, 1);
	}
	queue->oldest = stop;
	walspeed_ring->durable = after;
	walspeed_xlog_publish(WALSPEED_FAULT(PUBLISH_EARLY) ? Max(after.lsn, flight_of(ticket)->end.lsn) : after.lsn);
	SpinLockRelease(&walspeed_ring->mutex);
	if (first == stop)
		return;

	for (uint64 retired = first; retired < stop; retired++)
		if (pg_atomic_read_u32(&flight_of(retired)->sleepers) > 0)
			walspeed_futex_wake(&flight_of(retired)->retirements, INT_MAX);

	/*
	 * Stock wakes the WAL senders when its flush returns. We may go on to
	 * write or sleep again, while the commits just released wait for a
	 * standby.
	 */
	WalSndWakeupRequest();
	WalSndWakeupProcessRequests(true, true);
	walspeed_drain_note_progress(before, after);
}

/*
 * Claims the frame up to "end", releases the mutex, and writes it. The caller
 * has checked that the ring has room, and that a flight is free.
 */
static void
write_frame(WalspeedRingCursor end)
{
	WalspeedRingCursor at = queue->claimed;
	XLogRecPtr	durable = walspeed_ring->durable.lsn;
	uint64		ticket = queue->next++;
	uint64		in_flight = queue->next - queue->oldest;
	char	   *payload = walspeed_ring_store_payload();

	Assert(in_flight <= MAX_FLIGHTS);
	Assert(end.lsn > at.lsn && end.lsn - at.lsn <= WALSPEED_RING_MAX_PAYLOAD);
	queue->claimed = flight_of(ticket)->end = end;
	flight_of(ticket)->written = false;
	SpinLockRelease(&walspeed_ring->mutex);
	walspeed_count_group();
	walspeed_claims_announce(at.lsn, end.lsn);

	for (XLogRecPtr lsn = at.lsn; lsn < end.lsn;)
	{
		Size		size;
		const char *wal = walspeed_xlog_buffer(lsn, &size);

		size = Min(size, end.lsn - lsn);
		memcpy(payload + (lsn - at.lsn), wal, size);
		lsn += size;
	}
	WALSPEED_INJECTION_WAIT("oldest-wal-before-write", in_flight == 1);
	walspeed_ring_store_write(at, end.lsn - at.lsn, durable);
	WALSPEED_INJECTION_POINT("wal-before-publish");
	retire(ticket);

	if (in_flight > 1)
		walspeed_count(WALSPEED_OVERLAPPED_WRITES, 1);
	pg_atomic_monotonic_advance_u64(&walspeed_stats->max_in_flight, in_flight);
}

/*
 * Returns once WAL is published up to "upto", and says whether this process
 * wrote. With "helps", a caller whose WAL is already in flight writes the next
 * frame instead of sleeping, if a full one is wanted.
 */
static bool
append(XLogRecPtr upto, XLogRecPtr ready, bool helps)
{
	const WalspeedRingHeader *header = &walspeed_ring->header;
	int			flights = max_flights();
	bool		wrote = false;

	Assert(CritSectionCount > 0);
	while (upto > walspeed_xlog_flushed())
	{
		WalspeedRingCursor at;
		WalspeedRingCursor end;
		XLogRecPtr	end_lsn;
		uint64		ticket;

		SpinLockAcquire(&walspeed_ring->mutex);
		at = queue->claimed;
		ticket = queue->oldest;
		if (upto <= walspeed_ring->durable.lsn)
		{
			SpinLockRelease(&walspeed_ring->mutex);
			break;
		}
		if (upto <= at.lsn && !(helps && queue->wanted >= at.lsn + WALSPEED_RING_MAX_PAYLOAD))
		{
			while (flight_of(ticket)->end.lsn < upto)
				ticket++;
			await_ticket(ticket);
			continue;
		}
		queue->wanted = Max(queue->wanted, ready);
		if (queue->next - ticket >= flights)
		{
			await_ticket(ticket);
			continue;
		}

		/* What is published must end a record or a page; see xlog_access.h. */
		end_lsn = Min(queue->wanted, walspeed_round_down(at.lsn + WALSPEED_RING_MAX_PAYLOAD, XLOG_BLCKSZ));
		end = walspeed_ring_after(header, at, end_lsn - at.lsn);
		if (walspeed_ring_has_room(header, walspeed_ring->drained, end))
		{
			write_frame(end);
			wrote = true;
		}
		else
		{
			SpinLockRelease(&walspeed_ring->mutex);
			walspeed_drain_make_room(end);
		}
	}
	return wrote;
}

/*
 * On a disk, inserters that wait for a buffer help to write. The WAL writer
 * alone would hold a bulk load to one frame in flight.
 */
bool
walspeed_append_write(XLogRecPtr upto, XLogRecPtr ready)
{
	return append(upto, ready, walspeed_medium == WALSPEED_MEDIUM_BLOCK);
}

void
walspeed_append_flush(XLogRecPtr upto, XLogRecPtr ready)
{
	ready = walspeed_claims_choose_end(upto, ready);
	(void) append(upto, ready - upto <= WALSPEED_RIDE_ALONG_BYTES ? ready : upto, false);
}
