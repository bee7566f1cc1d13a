/*-------------------------------------------------------------------------
 *
 * worker.c
 *	  The helper that works ahead of, and behind, the commit engine.
 *
 * It creates segments, and does the engine's own job. Both follow from WAL, so
 * while that is being written it looks every second, and is woken at the end of
 * each segment. When WAL stands still it dozes, and the next flush rouses it.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "replication/walreceiver.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/segments/prealloc.h"
#include "walspeed/commit/tuning/status.h"
#include "walspeed/commit/worker.h"
#include "walspeed/commit/xlog_access.h"
#include "walspeed/core/helpers.h"
#include "walspeed/core/stats.h"
#include "walspeed/os/clock.h"
#include "walspeed/seams.h"

/* The manual promises a drain, and the return of spare segments, this soon. */
#define ACTIVE_POLL_MS 1000

/* Other files can fill the volume while WAL stands still. */
#define IDLE_POLL_MS 10000

/* A commit that follows another within this time need not rouse the worker. */
#define LINGER_MS 1500

int
walspeed_worker_count(void)
{
	return walspeed_engine ? 1 : 0;
}

void
walspeed_worker_begin(void)
{
	walspeed_stalls_ignore();
	walspeed_report_own_errors(&walspeed_stats->report);
}

static XLogRecPtr
durable_position(void)
{
	return RecoveryInProgress() ? GetWalRcvFlushRecPtr(NULL, NULL) : walspeed_xlog_flushed();
}

static long
do_jobs(void)
{
	long		delay_ms = walspeed_prealloc_step();

	if (walspeed_engine_armed() && walspeed_engine->work)
	{
		long		own_ms = walspeed_engine->work();

		delay_ms = Min(delay_ms, own_ms);
	}
	walspeed_write_status_log();
	return delay_ms;
}

long
walspeed_worker_work(void)
{
	static XLogRecPtr position;
	static int64 moved_ms;
	int64		now_ms = walspeed_now_ns() / NS_PER_MS;
	XLogRecPtr	before = position;
	long		delay_ms;

	position = durable_position();
	if (position != before)
		moved_ms = now_ms;
	delay_ms = do_jobs();
	if (now_ms - moved_ms < LINGER_MS)
		return Min(delay_ms, ACTIVE_POLL_MS);

	/*
	 * Say that we doze, and then look at the position again. A flusher does
	 * the reverse, with the barrier in walspeed_xlog_publish() or the WAL
	 * receiver's spinlock between. So it rouses us, or we see its WAL.
	 * Otherwise a drain could be put off for the whole of the long sleep.
	 */
	walspeed_helper_doze();
	return durable_position() == position ? Min(delay_ms, IDLE_POLL_MS) : 0;
}

/*
 * The WAL receiver calls this when it has published "upto" as flushed. A new
 * segment means that another should be created.
 */
void
walspeed_worker_note_received(XLogRecPtr upto)
{
	static XLogSegNo segno;

	if (upto / wal_segment_size != segno)
		(void) walspeed_helper_wake(WALSPEED_WORKER);
	else
		walspeed_helper_rouse(WALSPEED_WORKER);
	segno = upto / wal_segment_size;
}
