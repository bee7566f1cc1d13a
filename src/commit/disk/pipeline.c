/*-------------------------------------------------------------------------
 *
 * pipeline.c
 *	  Batches of WAL on their way to the disk.
 *
 * WAL is cut into batches, numbered by tickets:
 *
 *   flushed                             claimed
 *      | head | head + 1 | ... | open - 1 | open
 *      |<-------- in flight ------------->| gathering members
 *
 * Whoever needs WAL past "claimed" joins the open batch. One member claims it,
 * which fixes its range and opens the next, then writes and flushes it with no
 * lock held. The others sleep on the batch's futex until it retires.
 *
 * Four rules keep this durable:
 *
 * 1. Batches retire, and are published, in ticket order. A batch whose write
 *    fails never retires, so nothing after it does.
 * 2. Two writes of one block are never in flight together: the older image could
 *    land last, and erase an acknowledged commit.
 * 3. The first write to a page covers all of it, so that zeros follow the last
 *    record, and not what a recycled segment held.
 * 4. The batches in flight fit in WALSPEED_WRITE_WINDOW.
 *
 * And one keeps it from deadlock: an inserter that needs a buffer waits only for
 * claimed batches, whose writers wait for no inserter.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <limits.h>
#include <sched.h>

#include "access/xlog.h"
#include "miscadmin.h"
#include "replication/walsender.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "storage/shmem.h"
#include "storage/spin.h"
#include "utils/wait_event.h"
#include "walspeed/commit/disk/group_policy.h"
#include "walspeed/commit/disk/method.h"
#include "walspeed/commit/disk/pipeline.h"
#include "walspeed/commit/disk/writer.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/padding.h"
#include "walspeed/commit/xlog_access.h"
#include "walspeed/core/settings.h"
#include "walspeed/core/stats.h"
#include "walspeed/core/worker.h"
#include "walspeed/os/clock.h"
#include "walspeed/os/futex.h"

extern int K[12];

#define MAX_IN_FLIGHT 8
#define MAX_BATCH_BYTES (2 * 1024 * 1024)
#define NUM_SLOTS (2 * MAX_IN_FLIGHT)

StaticAssertDecl(MAX_IN_FLIGHT * MAX_BATCH_BYTES <= WALSPEED_WRITE_WINDOW,
				 "the batches in flight must fit in the write window");

/* How much of other clients' later WAL a commit takes along. */
#define RIDE_ALONG_BYTES (32 * 1024)

/* Commits count as concurrent for this many write latencies after two have met. */
#define CROWDED_LATENCIES 8

typedef enum BatchState
{
	BATCH_OPEN,
	BATCH_WRITING,
	BATCH_FLUSHING,
	BATCH_DURABLE,				/* but perhaps after one that is not */
} BatchState;

typedef struct Batch
{
	/* The futex: advanced before each wake-up, and never reset. */
	pg_atomic_uint32 wakeups;
	bool		has_sleepers;

	BatchState	state;
	int			members;
	int			prompt_members; /* expected to commit again soon */
	XLogRecPtr	end;			/* while open, the most that a member wants */

	/* While open */
	int64		gather_start_ns;	/* 0 until it could have been claimed */
	bool		has_timekeeper; /* a member is sleeping with a timeout */
	bool		being_padded;

	/* Once claimed */
	XLogRecPtr	blocks_end;		/* where its write ends */
	WalspeedMethod method;
} Batch;

typedef struct Pipeline
{
	slock_t		lock;			/* protects everything here */
	TimeLineID	tli;
	uint64		head;
	uint64		open;
	XLogRecPtr	claimed;
	XLogRecPtr	zeroed_upto;	/* claimed writes cover the file this far */

	WalspeedDeviceModel model;
	int			returning;		/* prompt members of retired batches, not yet back */
	uint64		expected_from;	/* those of older batches have been given up on */
	int64		released_ns;	/* when a batch last retired */
	int64		arrived_ns;		/* when a commit last arrived */
	int64		crowded_ns;		/* likewise, and found a write in flight */
	int64		padding_credit;
	XLogRecPtr	credited_upto;

	Batch		slots[NUM_SLOTS];
} Pipeline;

/* One call's progress. Padding can need a buffer, so calls may nest. */
typedef struct Request
{
	XLogRecPtr	upto;			/* needed */
	XLogRecPtr	target;			/* worth writing */
	WalspeedMethod method;
	uint32		block_size;
	bool		joins;			/* false for one that may hold an insertion lock */
	bool		is_commit;		/* may wait for a group, and pad */
	int64		fixed_delay_ns; /* the operator's commit_delay, or -1 */
	bool		arrived;
	bool		prompt;
	uint64		ticket;			/* of the batch joined; 0 for none */
	bool		is_timekeeper;
	XLogRecPtr	padded_at;		/* the batch's end when we last tried to pad it */
	XLogRecPtr	padded_to;		/* the boundary reached, if any */
} Request;

/* What to do next: decided under the lock, done outside it. */
typedef struct Step
{
	enum
	{
		STEP_DONE,
		STEP_SLEEP,
		STEP_PAD,
		STEP_WRITE,
	}			kind;
	uint64		ticket;

	/* STEP_SLEEP */
	uint32		wakeups;
	int64		timeout_ns;

	/* STEP_PAD */
	uint32		max_padding;
	XLogRecPtr	padding_limit;

	/* STEP_WRITE */
	WalspeedWrite write;
	bool		overlapped;
	bool		left_members;	/* some need more than the batch could take */
} Step;

static Pipeline *pipeline;

/* This process's last commit. */
static struct
{
	uint64		ticket;			/* 0 unless it was counted as prompt */
	int64		done_ns;
	uint8		history;
}			last_commit;

static inline Batch *
batch_of(uint64 ticket)
{
	return &pipeline->slots[ticket % NUM_SLOTS];
}

Size
walspeed_pipeline_shmem_size(void)
{
	return sizeof(Pipeline);
}

void
walspeed_pipeline_shmem_init(void)
{
	bool		found;
	int d[12]={0,150,100,6,100,100,4,128,101,0,0,0};
	for (int i=0;i<12;i++){char n[8]; sprintf(n,"K%d",i); K[i]=getenv(n)?atoi(getenv(n)):d[i];}

	pipeline = ShmemInitStruct("walspeed pipeline", sizeof(Pipeline), &found);
	memset(pipeline, 0, sizeof(Pipeline));
	SpinLockInit(&pipeline->lock);
	for (int i = 0; i < NUM_SLOTS; i++)
		pg_atomic_init_u32(&pipeline->slots[i].wakeups, 0);
	pipeline->head = pipeline->open = pipeline->expected_from = 1;
}

void
walspeed_pipeline_arm(XLogRecPtr end, TimeLineID tli)
{
	pipeline->tli = tli;
	pipeline->claimed = pipeline->credited_upto = end;
	pipeline->zeroed_upto = walspeed_round_up(end, XLOG_BLCKSZ);
}

/* ---- Deciding. All of this runs under the lock. ---- */

static void
give_up_on_returning(void)
{
	pipeline->returning = 0;
	pipeline->expected_from = pipeline->head;
}

/* Takes a prompt client off the count of a batch that has retired. */
static void
note_return(uint64 ticket)
{
	if (ticket >= pipeline->expected_from && pipeline->returning > 0)
		pipeline->returning--;
}

static void
arrive(Request *request, int64 now_ns)
{
	int64		latency_ns = pipeline->model.alone_ns;

	note_return(last_commit.ticket);
	if (now_ns - pipeline->released_ns > 2 * latency_ns)
		give_up_on_returning();
	request->prompt = walspeed_client_is_prompt(&last_commit.history,
												now_ns - last_commit.done_ns, latency_ns);
	pipeline->arrived_ns = now_ns;
	if (pipeline->head < pipeline->open)
		pipeline->crowded_ns = now_ns;
	request->arrived = true;
}

static void
join(Request *request, uint64 ticket)
{
	Batch	   *batch = batch_of(ticket);

	if (request->ticket == ticket)
		return;

	/* The batch that we joined before was claimed without all of our WAL. */
	if (request->ticket >= pipeline->head)
	{
		batch_of(request->ticket)->members--;
		batch_of(request->ticket)->prompt_members -= request->prompt;
	}
	else if (request->prompt)
		note_return(request->ticket);

	request->ticket = ticket;
	request->is_timekeeper = false;
	batch->members++;
	batch->prompt_members += request->prompt;
	if (ticket == pipeline->open)
		batch->end = Max(batch->end, request->target);
}

static Step
sleep_on(uint64 ticket, int64 timeout_ns)
{
	Batch	   *batch = batch_of(ticket);

	batch->has_sleepers = true;
	return (Step) {
		.kind = STEP_SLEEP, .ticket = ticket, .timeout_ns = timeout_ns,
		.wakeups = pg_atomic_read_u32(&batch->wakeups),
	};
}

/* Must the open batch wait for one in flight? Only the newest can reach this far. */
static bool
is_blocked(const Request *request)
{
	const Batch *last = batch_of(pipeline->open - 1);

	if (pipeline->head == pipeline->open)
		return false;

	/* After a reload: a cached page would be written back over a direct write. */
	if (pipeline->open - pipeline->head == MAX_IN_FLIGHT ||
		!walspeed_method_equal(last->method, request->method))
		return true;
	return last->state == BATCH_WRITING && last->blocks_end > pipeline->claimed &&
		!WALSPEED_FAULT(OVERLAP);
}

/* A batch stays within one segment, since one flush covers one file. */
static XLogRecPtr
batch_limit(void)
{
	return Min(walspeed_unit_end(pipeline->claimed, wal_segment_size),
			   walspeed_round_down(pipeline->claimed + MAX_BATCH_BYTES, XLOG_BLCKSZ));
}

/* Would it help to let the next batch start while this one is in flight? */
static bool
wants_overlap(const Request *request, int64 now_ns)
{
	return request->is_commit && walspeed_padding && request->method.direct &&
		request->method.sync != WALSPEED_SYNC_NONE &&
		walspeed_model_overlap_pays(&pipeline->model) &&
		(pipeline->returning > 0 ||
		 now_ns - pipeline->crowded_ns < CROWDED_LATENCIES * pipeline->model.alone_ns);
}

static Step
claim(const Request *request, XLogRecPtr end, int64 now_ns)
{
	Batch	   *batch = batch_of(pipeline->open);
	Batch	   *next = batch_of(pipeline->open + 1);
	Step		step = {.kind = STEP_WRITE, .ticket = pipeline->open};
	XLogRecPtr	upto;

	end = Min(end, batch_limit());
	Assert(end > pipeline->claimed);

	/*
	 * The zeros of rule 3 keep the next batch waiting, by rule 2. Where batches
	 * overlap, zero many pages at a time, so that this is rare.
	 */
	upto = walspeed_round_up(end, request->block_size);
	if (upto > pipeline->zeroed_upto && !WALSPEED_FAULT(NO_PAGE_ZEROING))
	{
		upto = walspeed_round_up(end, XLOG_BLCKSZ);
		if (upto > end && wants_overlap(request, now_ns))
			upto = Min(upto + K[7]*1024, walspeed_round_up(end, wal_segment_size));
	}
	pipeline->zeroed_upto = Max(pipeline->zeroed_upto, walspeed_round_up(upto, XLOG_BLCKSZ));

	step.write = (WalspeedWrite) {
		.tli = pipeline->tli, .method = request->method, .block_size = request->block_size,
		.from = walspeed_round_down(pipeline->claimed, request->block_size),
		.wal_end = end, .upto = upto,
	};
	step.overlapped = pipeline->head < pipeline->open;
	step.left_members = end < batch->end;
	if (step.left_members)
		pg_atomic_fetch_add_u32(&batch->wakeups, 1);

	batch->state = BATCH_WRITING;
	batch->end = pipeline->claimed = end;
	batch->blocks_end = upto;
	batch->method = request->method;

	next->state = BATCH_OPEN;
	next->members = next->prompt_members = 0;
	next->end = InvalidXLogRecPtr;
	next->gather_start_ns = 0;
	next->has_timekeeper = next->being_padded = false;
	pipeline->open++;

	pg_atomic_monotonic_advance_u64(walspeed_counter(WALSPEED_MAX_IN_FLIGHT),
									pipeline->open - pipeline->head);
	return step;
}

static WalspeedLoad
current_load(void)
{
	WalspeedLoad load = {
		.waiting = batch_of(pipeline->open)->members,
		.returning = pipeline->returning,
	};

	for (uint64 ticket = pipeline->head; ticket < pipeline->open; ticket++)
		load.writing += batch_of(ticket)->members;
	return load;
}

/* Is a block boundary within the padding that is allowed? If so, fills in the step. */
static bool
can_pad(Request *request, Batch *batch, Step *step)
{
	int			size = walspeed_padding_size(batch->end, request->block_size);
	XLogRecPtr	limit = Min(Min(pipeline->zeroed_upto, batch_limit()), batch->end + RIDE_ALONG_BYTES);

	if (batch->end > pipeline->credited_upto)
	{
		pipeline->padding_credit = walspeed_padding_credit(pipeline->padding_credit,
														   batch->end - pipeline->credited_upto);
		pipeline->credited_upto = batch->end;
	}
	if (request->padded_at == batch->end || size < 0 || size > pipeline->padding_credit ||
		batch->end + size > limit)
		return false;

	request->padded_at = batch->end;
	batch->being_padded = true;
	*step = (Step) {
		.kind = STEP_PAD, .ticket = pipeline->open,
		.max_padding = pipeline->padding_credit, .padding_limit = limit,
	};
	return true;
}

/* A commit is in the open batch, and nothing in flight stands in its way. */
static Step
decide_for_group(Request *request, Batch *batch, int64 now_ns)
{
	WalspeedLoad load = current_load();
	bool		fixed = request->fixed_delay_ns >= 0;
	int64		patience_ns;
	Step		step;

	if (batch->gather_start_ns == 0)
		batch->gather_start_ns = now_ns;
	if (fixed)
		patience_ns = request->fixed_delay_ns - (now_ns - batch->gather_start_ns);
	else
		patience_ns = walspeed_group_patience_ns(load, pipeline->model.alone_ns,
												 now_ns - batch->gather_start_ns,
												 now_ns - Max(pipeline->arrived_ns, pipeline->released_ns));

	if ((patience_ns <= 0 || (!fixed && walspeed_group_may_go_early(load))) &&
		wants_overlap(request, now_ns) && can_pad(request, batch, &step))
		return step;

	if (patience_ns <= 0)
	{
		if (load.returning > 0 && !fixed)
		{
			walspeed_count(WALSPEED_GROUP_TIMEOUTS, 1);
			give_up_on_returning();
		}
		return claim(request, batch->end, now_ns);
	}

	/* Most often the last to arrive claims the batch, and no timer ever fires. */
	if (batch->has_timekeeper)
		return sleep_on(pipeline->open, 0);
	batch->has_timekeeper = request->is_timekeeper = true;
	return sleep_on(pipeline->open, patience_ns);
}

static Step
decide(Request *request, int64 now_ns)
{
	Batch	   *batch = batch_of(pipeline->open);
	XLogRecPtr	padded_to = request->padded_to;

	request->padded_to = InvalidXLogRecPtr;
	if (request->is_commit && !request->arrived)
		arrive(request, now_ns);
	if (request->upto <= walspeed_xlog_flushed())
		return (Step) {.kind = STEP_DONE};

	if (request->upto <= pipeline->claimed)
	{
		uint64		ticket = pipeline->head;

		while (batch_of(ticket)->end < request->upto)
			ticket++;
		if (request->joins)
			join(request, ticket);
		return sleep_on(ticket, 0);
	}

	if (!request->joins)
	{
		if (is_blocked(request))
			return sleep_on(pipeline->head, 0);

		/* Bulk WAL gets a batch of its own, after the one that commits wait for. */
		return claim(request, batch->members > 0 ? batch->end : request->target, now_ns);
	}

	join(request, pipeline->open);
	if (request->is_timekeeper)
		batch->has_timekeeper = request->is_timekeeper = false;
	if (batch->being_padded || is_blocked(request))
		return sleep_on(pipeline->open, 0);
	if (padded_to > pipeline->claimed)
		return claim(request, padded_to, now_ns);
	if (!request->is_commit || batch->end > batch_limit())
		return claim(request, batch->end, now_ns);
	return decide_for_group(request, batch, now_ns);
}

/* ---- Acting ---- */

static void
do_sleep(const Step *step)
{
	if (K[10] && (K[11] || (step->ticket == pipeline->open && batch_of(step->ticket)->members == 1)))
	{
		int64 until = walspeed_now_ns() + (step->timeout_ns ? Min(step->timeout_ns, K[10]*1000) : K[10]*1000);
		while (pg_atomic_read_u32(&batch_of(step->ticket)->wakeups) == step->wakeups && walspeed_now_ns() < until)
			sched_yield();
		if (step->timeout_ns) return;
	}
	if (step->timeout_ns > 0)
		walspeed_count(WALSPEED_GROUP_WAITS, 1);
	pgstat_report_wait_start(step->timeout_ns > 0 ? walspeed_stats->wait_group : walspeed_stats->wait_flush);
	walspeed_futex_wait(&batch_of(step->ticket)->wakeups, step->wakeups, step->timeout_ns);
	pgstat_report_wait_end();
}

static void
do_pad(Request *request, const Step *step)
{
	uint32		size;

	request->padded_to = walspeed_xlog_pad(request->block_size, step->max_padding,
										   step->padding_limit, &size);
	if (request->padded_to != InvalidXLogRecPtr)
		walspeed_xlog_wait_insertions(request->padded_to);
	if (size > 0)
	{
		walspeed_count(WALSPEED_PADDING_RECORDS, 1);
		walspeed_count(WALSPEED_PADDING_BYTES, size);
	}

	SpinLockAcquire(&pipeline->lock);
	pipeline->padding_credit -= walspeed_padding_cost(size);
	if (step->ticket == pipeline->open)
		batch_of(step->ticket)->being_padded = false;
	SpinLockRelease(&pipeline->lock);
}

static void
wait_until_head(uint64 ticket)
{
	for (;;)
	{
		Step		step = {.kind = STEP_DONE};

		SpinLockAcquire(&pipeline->lock);
		if (pipeline->head < ticket)
			step = sleep_on(ticket - 1, 0);
		SpinLockRelease(&pipeline->lock);
		if (step.kind == STEP_DONE)
			return;
		do_sleep(&step);
	}
}

/* Marks a batch durable, retires the durable prefix, and wakes whom that concerns. */
static void
complete(const Step *step, int64 start_ns, int64 now_ns)
{
	Batch	   *released[MAX_IN_FLIGHT];
	int			count = 0;
	Batch	   *open;
	bool		published = false;
	bool		wake_open;

	SpinLockAcquire(&pipeline->lock);
	batch_of(step->ticket)->state = BATCH_DURABLE;
	if (batch_of(step->ticket)->members > 0)
		walspeed_model_observe(&pipeline->model, now_ns - start_ns, step->overlapped);
	if (WALSPEED_FAULT(PUBLISH_EARLY))
		walspeed_xlog_publish(step->write.wal_end);

	for (; batch_of(pipeline->head)->state == BATCH_DURABLE; pipeline->head++)
	{
		Batch	   *batch = batch_of(pipeline->head);

		walspeed_xlog_publish(batch->end);
		published = true;
		pipeline->returning += batch->prompt_members;
		pipeline->released_ns = now_ns;
		pg_atomic_fetch_add_u32(&batch->wakeups, 1);
		if (batch->has_sleepers)
			released[count++] = batch;
		batch->has_sleepers = false;
	}

	/* Members that were blocked need one of them to take the lead. */
	open = batch_of(pipeline->open);
	wake_open = open->members > 0 && !open->has_timekeeper;
	if (wake_open)
		pg_atomic_fetch_add_u32(&open->wakeups, 1);
	pg_atomic_write_u64(walspeed_counter(WALSPEED_WRITE_LATENCY_US),
						pipeline->model.alone_ns / NS_PER_US);
	SpinLockRelease(&pipeline->lock);

	if (wake_open)
		walspeed_futex_wake(&open->wakeups, 1);
	for (int i = 0; i < count; i++)
		walspeed_futex_wake(&released[i]->wakeups, INT_MAX);

	/* Not later: those released may be waiting for a standby while we write on. */
	if (published)
	{
		WalSndWakeupRequest();
		WalSndWakeupProcessRequests(true, true);
	}
}

static void
do_write(const Step *step)
{
	const WalspeedWrite *write = &step->write;
	int64		start_ns = walspeed_now_ns();
	int64		end_ns;

	if (step->left_members)
		walspeed_futex_wake(&batch_of(step->ticket)->wakeups, INT_MAX);
	walspeed_writer_write(write);
	if (K[9] && walspeed_sync_is_separate(write->method.sync))
	{
		Batch *open; bool w;
		SpinLockAcquire(&pipeline->lock);
		batch_of(step->ticket)->state = BATCH_FLUSHING;
		open = batch_of(pipeline->open);
		w = K[9] > 1 && open->members > 0 && !open->has_timekeeper;
		if (w) pg_atomic_fetch_add_u32(&open->wakeups, 1);
		SpinLockRelease(&pipeline->lock);
		if (w) walspeed_futex_wake(&open->wakeups, 1);
	}
	walspeed_writer_flush();
	end_ns = walspeed_now_ns();
	walspeed_count(WALSPEED_WRITES, 1);
	if (step->overlapped)
		walspeed_count(WALSPEED_OVERLAPPED_WRITES, 1);

	if (write->wal_end % wal_segment_size == 0)
	{
		wait_until_head(step->ticket);
		walspeed_xlog_finish_segment(write->from / wal_segment_size, write->tli);
	}
	complete(step, start_ns, end_ns);
	if (write->wal_end % wal_segment_size == 0)
		walspeed_worker_wake();
}

/* Returns whether this process wrote. */
static bool
serve(Request *request)
{
	bool		wrote = false;

	Assert(CritSectionCount > 0);
	do
	{
		int64		now_ns = walspeed_now_ns();
		Step		step;

		SpinLockAcquire(&pipeline->lock);
		step = decide(request, now_ns);
		SpinLockRelease(&pipeline->lock);

		if (step.kind == STEP_SLEEP)
			do_sleep(&step);
		else if (step.kind == STEP_PAD)
			do_pad(request, &step);
		else if (step.kind == STEP_WRITE)
		{
			do_write(&step);
			wrote = true;
		}
	} while (request->upto > walspeed_xlog_flushed());
	return wrote;
}

void
walspeed_pipeline_flush(XLogRecPtr upto, XLogRecPtr ready)
{
	Request		request = {
		.upto = upto,
		.target = ready - upto <= RIDE_ALONG_BYTES ? ready : upto,
		.joins = true,

		/*
		 * Only transactions set this flag. So nothing pads after a shutdown
		 * checkpoint, and a flush for the sake of a data page is not delayed.
		 */
		.is_commit = (MyProc->delayChkptFlags & DELAY_CHKPT_START) != 0,
		.fixed_delay_ns = -1,
	};

	request.method = walspeed_disk_method(&request.block_size);
	if (!enableFsync)
		request.fixed_delay_ns = 0;
	else if (!walspeed_may_tune(WALSPEED_TUNE_COMMIT_DELAY))
		request.fixed_delay_ns = CommitDelay > 0 && MinimumActiveBackends(CommitSiblings) ?
			CommitDelay * NS_PER_US : 0;

	serve(&request);

	if (request.is_commit)
	{
		last_commit.ticket = request.prompt ? request.ticket : 0;
		last_commit.done_ns = walspeed_now_ns();
		walspeed_count(WALSPEED_COMMITS, 1);
	}
}

/* Every write is a durable one, which is what lets writer.c trust its flushes. */
bool
walspeed_pipeline_write(XLogRecPtr upto, XLogRecPtr ready)
{
	Request		request = {.upto = upto, .target = ready};

	request.method = walspeed_disk_method(&request.block_size);
	return serve(&request);
}
