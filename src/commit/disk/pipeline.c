/*-------------------------------------------------------------------------
 *
 * pipeline.c
 *	  Takes a process's WAL to the disk, by the actions that schedule.c gives.
 *
 * A process asks schedule.c what to do, does it with no lock held, reports
 * back, and asks again until its WAL is published. All of the sleeping and all
 * of the system calls are on this side, so that the schedule can live under a
 * spinlock.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <limits.h>

#include "access/xlog.h"
#include "miscadmin.h"
#include "replication/walsender.h"
#include "utils/wait_event.h"
#include "walspeed/commit/disk/pipeline.h"
#include "walspeed/commit/disk/schedule.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/method.h"
#include "walspeed/commit/tuning/tuner.h"
#include "walspeed/commit/xlog_access.h"
#include "walspeed/core/commit_waits.h"
#include "walspeed/core/helpers.h"
#include "walspeed/core/injection.h"
#include "walspeed/core/settings.h"
#include "walspeed/core/stats.h"
#include "walspeed/os/clock.h"
#include "walspeed/os/futex.h"

/* This process, as a source of commits. */
static WalspeedClient client;

static void
wake(WalspeedWakeups wakeups)
{
	/* The next leader first, so that the disk is not left idle. */
	if (wakeups.one_of)
		walspeed_futex_wake(wakeups.one_of, 1);
	for (int i = 0; i < wakeups.count; i++)
		walspeed_futex_wake(wakeups.all_of[i], INT_MAX);

	/*
	 * Stock wakes the WAL senders when its flush returns. We may go on to
	 * write or sleep again, while the commits just released wait for a
	 * standby.
	 */
	if (wakeups.published)
	{
		WalSndWakeupRequest();
		WalSndWakeupProcessRequests(true, true);
	}
}

static void
do_sleep(const WalspeedBatchAction *action)
{
	bool		gathering = action->timeout_ns > 0;

	if (gathering)
		walspeed_count(WALSPEED_GROUP_WAITS, 1);
	pgstat_report_wait_start(gathering ? walspeed_stats->wait_group : walspeed_stats->wait_flush);
	walspeed_futex_wait(action->futex, action->seen, action->timeout_ns);
	pgstat_report_wait_end();
}

/*
 * Others may have reserved WAL before our padding, and it must all be in
 * place.
 */
static void
do_pad(WalspeedRequest *request, const WalspeedBatchAction *action)
{
	uint32		size;
	XLogRecPtr	boundary = walspeed_xlog_pad(request->block_size, action->max_padding,
											 action->padding_limit, &size);

	if (boundary != InvalidXLogRecPtr)
		walspeed_xlog_wait_insertions(boundary);
	if (size > 0)
	{
		walspeed_count(WALSPEED_PADDING_RECORDS, 1);
		walspeed_count(WALSPEED_PADDING_BYTES, size);
	}
	walspeed_schedule_padded(request, action, boundary, size);
}

/* Writes a batch that we have claimed, and retires what can be retired. */
static void
do_write(const WalspeedBatchAction *action, WalspeedPlan open)
{
	const WalspeedWrite *write = &action->write;
	bool		ends_segment = write->wal_end % wal_segment_size == 0;
	int64		start_ns;
	int64		end_ns;

	walspeed_count_group();
	if (action->wake_members)
		walspeed_futex_wake(action->futex, INT_MAX);
	if (action->wake_walwriter)
		walspeed_engine_wake_walwriter();

	start_ns = walspeed_now_ns();
	walspeed_writer_write(write);
	end_ns = walspeed_now_ns();
	if (write->overlapped)
		walspeed_count(WALSPEED_OVERLAPPED_WRITES, 1);
	WALSPEED_INJECTION_POINT("wal-before-publish");

	/*
	 * The segment is complete only when the earlier batches are durable too.
	 * Finish it before we publish, so that segments are finished in order and
	 * no checkpoint can recycle this one first.
	 */
	if (ends_segment)
	{
		WalspeedBatchAction wait;

		while ((wait = walspeed_schedule_await_head(action->ticket)).kind == WALSPEED_BATCH_DO_SLEEP)
			do_sleep(&wait);
		walspeed_xlog_finish_segment(write->from / wal_segment_size, write->tli);
	}
	wake(walspeed_schedule_written(action, end_ns));
	walspeed_tuner_observe(start_ns, end_ns, action->wal_bytes, action->mattered & open);
	if (ends_segment)
		(void) walspeed_helper_wake(WALSPEED_WORKER);
}

/* Why may this process's commits not pad WAL, so that the next batch can start beside their own? */
const char *
walspeed_pipeline_refuse_overlap(void)
{
	uint32		block_size;

	if (walspeed_method_refuse_overlap() != NULL)
		return walspeed_method_refuse_overlap();
	if (!walspeed_padding)
		return "walspeed.padding is off";
	if (!walspeed_method(WALSPEED_PLAN_DIRECT, &block_size).direct)
		return "only direct writes can overlap";
	return NULL;
}

WalspeedPlan
walspeed_pipeline_open_choices(void)
{
	WalspeedPlan open = walspeed_method_open_choices();

	if (walspeed_pipeline_refuse_overlap() == NULL)
		open |= WALSPEED_PLAN_OVERLAP;
	if (enableFsync && walspeed_may_tune(WALSPEED_TUNE_COMMIT_DELAY))
		open |= WALSPEED_PLAN_GATHER;
	return open;
}

/*
 * Returns once the request's WAL is published, and says whether this process
 * wrote.
 */
static bool
serve(WalspeedRequest *request)
{
	WalspeedPlan plan = walspeed_tuner_plan();
	WalspeedPlan open = walspeed_pipeline_open_choices();
	bool		wrote = false;

	Assert(CritSectionCount > 0);
	request->method = walspeed_method(plan, &request->block_size);
	request->plan = plan & (open | WALSPEED_PLAN_ONE_WRITE);
	request->write_ns = walspeed_tuner_latency_ns();
	do
	{
		WalspeedBatchAction action = walspeed_schedule_next(request, walspeed_now_ns());

		if (action.kind == WALSPEED_BATCH_DO_SLEEP)
			do_sleep(&action);
		else if (action.kind == WALSPEED_BATCH_DO_PAD)
			do_pad(request, &action);
		else if (action.kind == WALSPEED_BATCH_DO_WRITE)
		{
			do_write(&action, open);
			wrote = true;
		}
	} while (request->upto > walspeed_xlog_flushed());
	return wrote;
}

/* The operator's commit_delay, on stock's conditions, or -1 if there is none. */
static int64
fixed_delay_ns(void)
{
	if (!enableFsync)
		return 0;
	if (walspeed_may_tune(WALSPEED_TUNE_COMMIT_DELAY))
		return -1;
	return walspeed_engine_commit_delay() * NS_PER_US;
}

void
walspeed_pipeline_flush(XLogRecPtr upto, XLogRecPtr ready)
{
	WalspeedRequest request = {.upto = upto,.joins = true,.fixed_delay_ns = fixed_delay_ns()};

	request.target = ready - upto <= WALSPEED_RIDE_ALONG_BYTES ? ready : upto;

	request.client = walspeed_engine_is_committing() ? &client : NULL;
	client.released_ns = walspeed_standby_released_ns();

	serve(&request);
	if (request.client)
		walspeed_schedule_committed(&request, walspeed_now_ns());
}

/*
 * This makes the WAL durable too, though the caller only needs its buffers. If
 * it did not, a later flush would have to cover another process's write, and
 * could miss its failure; see writer.c.
 */
bool
walspeed_pipeline_write(XLogRecPtr upto, XLogRecPtr ready)
{
	WalspeedRequest request = {.upto = upto,.target = ready};

	return serve(&request);
}

/*
 * The WAL writer zeroes pages ahead of the batches, if they have asked for
 * that.
 */
void
walspeed_pipeline_background(void)
{
	WalspeedWrite zeros = {0};

	zeros.method = walspeed_method(walspeed_tuner_plan(), &zeros.block_size);
	if (walspeed_schedule_begin_zeroing(&zeros, WALSPEED_INJECTED("zeros-wanted")))
	{
		WALSPEED_INJECTION_POINT("zeros-before-write");
		walspeed_writer_write(&zeros);
		wake(walspeed_schedule_end_zeroing(&zeros));
	}
	walspeed_writer_close_finished();
}
