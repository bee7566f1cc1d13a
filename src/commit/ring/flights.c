/*-------------------------------------------------------------------------
 *
 * flights.c
 *	  The frames that a WAL receiver has on their way to the ring.
 *
 * If the receiver waited for each frame, WAL that arrived meanwhile would wait
 * for the rest of that write and then for its own. So it begins a frame and
 * goes back to its socket. Frames may become durable in any order, but retire
 * in the order in which they began, because the drain after a crash stops at
 * the first that is missing.
 *
 * That takes direct I/O, on a file system where writes may overlap. Anywhere
 * else, and on persistent memory, a frame is durable as soon as it has begun.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "pgstat.h"
#include "storage/fd.h"
#include "walspeed/commit/method.h"
#include "walspeed/commit/ring/attach.h"
#include "walspeed/commit/ring/flights.h"
#include "walspeed/commit/ring/store.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/injection.h"
#include "walspeed/core/stats.h"
#include "walspeed/core/wal_io.h"
#include "walspeed/os/async_write.h"
#include "walspeed/os/clock.h"

/*
 * With this many, WAL waits at most a quarter of a write for its turn. More
 * would only lengthen the queue of a device that is at its limit.
 */
#define MAX_FLIGHTS 4

/* After so many frames in a row that had the device to themselves, the next is expected to. */
#define LONE_FRAMES 16

StaticAssertDecl(MAX_FLIGHTS <= WALSPEED_RING_MAX_IN_FLIGHT, "verify.c would take a torn frame for damage");

typedef enum FlightState
{
	FLIGHT_HELD,				/* sealed; only a test keeps it so */
	FLIGHT_SUBMITTED,
	FLIGHT_DURABLE,
} FlightState;

typedef struct Flight
{
	FlightState state;
	WalspeedRingCursor end;
	uint64		offset;			/* in the file */
	uint32		size;
	int64		began_ns;
	WalspeedWalIo io;
} Flight;

/* All of this is the WAL receiver's own. Tickets from "oldest" up to "next" are in flight. */
static WalspeedAsyncQueue queue = {.event_fd = -1};
static uint64 oldest;
static uint64 next;
static Flight flights[MAX_FLIGHTS];
static int	lone_frames;
static int64 crowded_until_ns;
static pg_attribute_aligned(WALSPEED_RING_SLOT_BYTES)
char		buffers[MAX_FLIGHTS][WALSPEED_RING_MAX_FRAME];

pg_noreturn static void
fail(const Flight *flight)
{
	ereport(PANIC,
			errcode_for_file_access(),
			errmsg("could not write to ring \"%s\" at offset %" PRIu64 ": %m", walspeed_own_ring.path, flight->offset),
			errhint("Check the storage that holds the ring."));
}

static WalspeedRingCursor
durable_end(void)
{
	WalspeedRingCursor drained;
	WalspeedRingCursor durable;

	(void) walspeed_ring_store_cursors(&drained, &durable);
	return durable;
}

static void
retire(WalspeedRingCursor end)
{
	SpinLockAcquire(&walspeed_ring->mutex);
	if (end.position > walspeed_ring->durable.position)
		walspeed_ring->durable = end;
	SpinLockRelease(&walspeed_ring->mutex);
}

bool
walspeed_flights_overlap(void)
{
	static bool asked;

	if (!walspeed_ring_store_method().direct || !walspeed_method_device()->overlaps_flushes)
		return false;
	if (!asked)
	{
		asked = true;
		if (walspeed_async_open(&queue, MAX_FLIGHTS))
			ReserveExternalFD();
		else
			ereport(LOG,
					errmsg("walspeed: the WAL receiver writes one frame at a time: could not set up asynchronous I/O: %m"),
					errhint("Raise the kernel's \"fs.aio-max-nr\", or allow the system call io_setup."));
	}
	return queue.event_fd >= 0;
}

/* A frame that begins right after another has ended was probably waiting in the socket. */
static void
note_end(int64 began_ns)
{
	int64		now_ns = walspeed_now_ns();

	crowded_until_ns = now_ns + (now_ns - began_ns) / 8;
}

/*
 * Takes note of a new frame, and guesses whether no other will come during its
 * write. A plain write is then the faster, by the kernel's hand-overs between
 * threads, and a lone client would feel those in every commit.
 */
static bool
will_be_alone(void)
{
	if (oldest < next || walspeed_now_ns() < crowded_until_ns || WALSPEED_INJECTED("frames-crowded"))
		lone_frames = 0;
	else if (lone_frames < LONE_FRAMES)
		lone_frames++;
	return lone_frames == LONE_FRAMES;
}

static void
submit(int slot)
{
	Flight	   *flight = &flights[slot];
	WalspeedMethod method = walspeed_ring_store_method();

	Assert(flight->state == FLIGHT_HELD);
	flight->state = FLIGHT_SUBMITTED;
	flight->began_ns = walspeed_now_ns();
	flight->io = walspeed_wal_io_begin(method);
	if (!walspeed_async_write(&queue, slot, walspeed_ring_store_fd(), method.sync,
							  buffers[slot], flight->size, flight->offset))
		fail(flight);
	pgstat_report_wait_end();
}

/* Returns false if no write has ended. A failed write is never repeated, and never retires. */
static bool
collect_one(bool waits)
{
	WalspeedAsyncResult ended;
	Flight	   *flight;
	int			count;

	pgstat_report_wait_start(WAIT_EVENT_WAL_SYNC);
	count = walspeed_async_collect(&queue, waits, &ended);
	pgstat_report_wait_end();
	if (count < 0)
		fail(&flights[oldest % MAX_FLIGHTS]);
	if (count == 0)
		return false;

	flight = &flights[ended.tag];
	Assert(flight->state == FLIGHT_SUBMITTED);
	if (ended.result != flight->size)
	{
		errno = ended.result < 0 ? -ended.result : EIO;
		fail(flight);
	}
	flight->state = FLIGHT_DURABLE;
	walspeed_wal_io_written(&flight->io, flight->size);
	walspeed_wal_io_end(&flight->io);
	walspeed_count_write(flight->began_ns, flight->size);
	note_end(flight->began_ns);
	if (WALSPEED_FAULT(PUBLISH_EARLY))
		retire(flight->end);
	return true;
}

WalspeedRingCursor
walspeed_flights_end(void)
{
	return oldest == next ? durable_end() : flights[(next - 1) % MAX_FLIGHTS].end;
}

/*
 * Overlap is for commits. A bulk load is better left to pile up, so that it
 * goes around the ring and is written only once.
 */
bool
walspeed_flights_admit(uint32 length)
{
	return oldest == next ||
		(next - oldest < MAX_FLIGHTS &&
		 walspeed_flights_end().lsn - durable_end().lsn + length <= WALSPEED_RING_MAX_PAYLOAD);
}

void
walspeed_flights_begin(uint32 length, XLogRecPtr confirmed)
{
	const WalspeedRingHeader *header = &walspeed_ring->header;
	WalspeedRingCursor at = walspeed_flights_end();
	int			slot = next % MAX_FLIGHTS;
	Flight	   *flight = &flights[slot];
	WalspeedRingFrame *frame = (WalspeedRingFrame *) buffers[slot];

	/* The confirmation of early WAL comes during its write. */
	if (!walspeed_flights_overlap() || (will_be_alone() && confirmed >= at.lsn + length))
	{
		int64		began_ns = walspeed_now_ns();

		walspeed_flights_collect(true);
		walspeed_ring_store_write_early(at, length, at.lsn, confirmed);
		retire(walspeed_ring_after(header, at, length));
		note_end(began_ns);
		return;
	}

	Assert(next - oldest < MAX_FLIGHTS);
	frame->length = length;
	frame->at = at;
	frame->durable = durable_end().lsn;
	memcpy(frame + 1, walspeed_ring_store_payload(), length);
	flight->state = FLIGHT_HELD;
	flight->end = walspeed_ring_after(header, at, length);
	flight->offset = walspeed_ring_offset(header, at.position);
	flight->size = walspeed_ring_seal_frame(header, frame, confirmed);
	next++;
	if (next - oldest > 1 || !WALSPEED_INJECTED("oldest-frame-held"))
		submit(slot);

	if (next - oldest > 1)
		walspeed_count(WALSPEED_OVERLAPPED_WRITES, 1);
	pg_atomic_monotonic_advance_u64(&walspeed_stats->max_in_flight, next - oldest);
}

void
walspeed_flights_collect(bool all)
{
	while (oldest < next)
	{
		Flight	   *flight = &flights[oldest % MAX_FLIGHTS];

		if (flight->state == FLIGHT_HELD && (all || !WALSPEED_INJECTED("oldest-frame-held")))
			submit(oldest % MAX_FLIGHTS);
		if (flight->state == FLIGHT_DURABLE)
		{
			retire(flight->end);
			oldest++;
		}
		else if (!collect_one(all))
			break;
	}
}

int
walspeed_flights_event_fd(void)
{
	return oldest < next ? queue.event_fd : -1;
}
