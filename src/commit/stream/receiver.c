/*-------------------------------------------------------------------------
 *
 * receiver.c
 *	  Leads the WAL receiver's seams to the commit engine.
 *
 * The receiver writes its segments as in stock. An engine that has a
 * WalspeedReceiver makes that WAL durable in place of the receiver's fsync, and
 * may do so while the receiver goes on reading from its socket.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/wait_event.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/stream/unconfirmed.h"
#include "walspeed/seams.h"

/* The WAL receiver's own. It lasts for one stream, during which the socket stays the same. */
static WaitEventSet *events;

static const WalspeedReceiver *
engine(void)
{
	return walspeed_engine ? walspeed_engine->receiver : NULL;
}

/* The WAL receiver calls this after each write to a segment. */
void
walspeed_receiver_wrote(int fd, const char *wal, Size size, XLogRecPtr at, TimeLineID tli)
{
	walspeed_unconfirmed_written(at + size);
	if (engine())
		engine()->wrote(fd, wal, size, at, tli);
}

/*
 * The WAL receiver calls this each time that it has been woken, with the flush
 * position that it has reached. Returns how far its WAL is durable, or an
 * invalid position if it must sync the segment itself.
 */
XLogRecPtr
walspeed_receiver_flush(XLogRecPtr reached)
{
	Size		size;
	const char *early = walspeed_unconfirmed_wal(&size);

	return engine() ? engine()->flush(reached, early, size) : InvalidXLogRecPtr;
}

/*
 * The WAL receiver's sleep between messages, which also ends when the engine
 * has progress to show. Returns what WaitLatchOrSocket() would.
 */
int
walspeed_receiver_wait(pgsocket socket, long timeout_ms)
{
	int			event_fd = engine() ? engine()->event_fd() : -1;
	WaitEvent	event;

	/*
	 * A timeout that comes too soon only makes the receiver look at the
	 * clock.
	 */
	if (engine())
		timeout_ms = Min(timeout_ms, engine()->due_ms());
	if (events == NULL && event_fd < 0)
		return WaitLatchOrSocket(MyLatch, WL_EXIT_ON_PM_DEATH | WL_SOCKET_READABLE | WL_TIMEOUT | WL_LATCH_SET,
								 socket, timeout_ms, WAIT_EVENT_WAL_RECEIVER_MAIN);
	if (events == NULL)
	{
		events = CreateWaitEventSet(NULL, 4);
		AddWaitEventToSet(events, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, NULL, NULL);
		AddWaitEventToSet(events, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, NULL);
		AddWaitEventToSet(events, WL_SOCKET_READABLE, socket, NULL, NULL);
		AddWaitEventToSet(events, WL_SOCKET_READABLE, event_fd, NULL, NULL);
	}
	if (WaitEventSetWait(events, timeout_ms, &event, 1,
						 event_fd >= 0 ? WAIT_EVENT_WAL_SYNC : WAIT_EVENT_WAL_RECEIVER_MAIN) == 0)
		return WL_TIMEOUT;
	return event.events;
}

/* The WAL receiver calls this before it flushes a segment for the last time. */
void
walspeed_receiver_closing(void)
{
	if (engine())
		engine()->closing();
}

/* The WAL receiver calls this before its last flush, when a stream ends and as it exits. */
void
walspeed_receiver_stopping(void)
{
	walspeed_unconfirmed_drop();
	if (engine())
		engine()->stopping();
	if (events != NULL)
		FreeWaitEventSet(events);
	events = NULL;
}
