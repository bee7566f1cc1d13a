/*-------------------------------------------------------------------------
 *
 * schedule.c
 *	  The queue of batches. schedule.h has the rules.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "storage/spin.h"
#include "walspeed/commit/disk/group_policy.h"
#include "walspeed/commit/disk/schedule.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/padding.h"
#include "walspeed/commit/xlog_access.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/stats.h"
#include "walspeed/os/cpu.h"

#define MAX_BATCH_BYTES (2 * 1024 * 1024)

/*
 * More than can be in flight, since the open batch and the next need theirs.
 */
#define NUM_SLOTS (2 * WALSPEED_MAX_BATCHES)

StaticAssertDecl(WALSPEED_MAX_BATCHES * MAX_BATCH_BYTES <= WALSPEED_MAX_WRITE_AHEAD,
				 "the batches in flight must fit in WALSPEED_MAX_WRITE_AHEAD");

/* What a commit zeroes ahead itself, when the WAL writer has not. */
#define INLINE_ZERO_BYTES (64 * 1024)

/* Commits count as concurrent for this many write latencies after two have met. */
#define CROWDED_LATENCIES 8

typedef struct Batch
{
	/*
	 * Advanced before each wake-up, and never reset. A sleeper reads it under
	 * the lock, and the kernel refuses the sleep if it has changed since, so
	 * no wake-up is lost.
	 */
	pg_atomic_uint32 futex;
	bool		has_sleepers;

	int			members;		/* the flushes that wait for it */
	int			prompt_members; /* those expected to commit again soon */
	int64		standby_ns;		/* the longest that those usually wait for a
								 * standby */
	XLogRecPtr	end;			/* while open, the most that a member wants */

	/* While open */
	int64		gather_start_ns;	/* 0 until it could have been claimed */
	bool		has_timekeeper; /* a member is sleeping with a timeout */
	bool		being_padded;
	WalspeedPlan mattered;		/* the tuner's choices that it has come upon */

	/* Once claimed */
	XLogRecPtr	blocks_end;		/* where its write ends */
	WalspeedMethod method;
	bool		durable;		/* though an earlier one may not be */
	int64		due_ns;			/* once retired: when a standby should release
								 * it */
} Batch;

typedef struct Queue
{
	slock_t		lock;			/* protects everything here */
	TimeLineID	tli;
	uint64		head;			/* the oldest ticket that has not retired */
	uint64		open;			/* equal to that if none is in flight */
	XLogRecPtr	claimed;		/* where the open batch starts */

	XLogRecPtr	zeroed_upto;	/* a page boundary; rule 3 is met below it */
	bool		zeroing_wanted;
	bool		zeroing;		/* a direct write of zeros from there on is in
								 * flight */

	/*
	 * The rest only steers waiting and padding. Durability does not depend on
	 * it.
	 */
	WalspeedModel model;
	int			returning;		/* prompt members of released batches, not yet
								 * back */
	uint64		unreleased;		/* from here to the head, batches are still
								 * with a standby */
	uint64		expected_from;	/* those of older batches have been given up
								 * on */
	int64		released_ns;	/* when a batch was, or is about to be,
								 * released */
	int64		arrived_ns;		/* when a commit last arrived */
	int64		crowded_ns;		/* likewise, and found another in flight */
	int64		returned_ns;	/* likewise, and was expected */
	int64		next_write_ns;	/* see walspeed_group_pace() */
	int64		padding_credit;
	XLogRecPtr	credited_upto;

	Batch		slots[NUM_SLOTS];
} Queue;

static Queue *queue;

static inline Batch *
batch_of(uint64 ticket)
{
	return &queue->slots[ticket % NUM_SLOTS];
}

static void
init_shmem(void *memory)
{
	queue = memory;
	SpinLockInit(&queue->lock);
	for (int i = 0; i < NUM_SLOTS; i++)
		pg_atomic_init_u32(&queue->slots[i].futex, 0);
	queue->model.cpus = walspeed_cpu_count();
	queue->head = queue->open = queue->unreleased = queue->expected_from = 1;
}

const WalspeedShmem walspeed_schedule_shmem = {
	.name = "walspeed batches",
	.size = sizeof(Queue),
	.init = init_shmem,
};

void
walspeed_schedule_arm(XLogRecPtr end, TimeLineID tli)
{
	Assert(queue->claimed == InvalidXLogRecPtr);
	queue->tli = tli;
	queue->claimed = queue->credited_upto = end;
	queue->zeroed_upto = walspeed_round_up(end, XLOG_BLCKSZ);
}

/* ---- Who is where ---- */

static WalspeedCommitters
current_committers(void)
{
	WalspeedCommitters committers = {.waiting = batch_of(queue->open)->members,.returning = queue->returning};

	for (uint64 ticket = queue->unreleased; ticket < queue->head; ticket++)
		committers.replicating += batch_of(ticket)->prompt_members;
	for (uint64 ticket = queue->head; ticket < queue->open; ticket++)
		committers.writing += batch_of(ticket)->members;
	committers.standby_ns = batch_of(queue->open)->standby_ns;
	return committers;
}

/*
 * Starts to expect the clients of each retired batch that waits for no standby,
 * or is due back from one. "known" is the last batch that is known to be back.
 */
static void
release(uint64 known, int64 now_ns)
{
	for (; queue->unreleased < queue->head; queue->unreleased++)
	{
		const Batch *batch = batch_of(queue->unreleased);
		bool		due = walspeed_group_is_due(&queue->model, batch->due_ns - now_ns);

		if (due || queue->unreleased <= known)
		{
			queue->returning += batch->prompt_members;
			queue->released_ns = due ? batch->due_ns : now_ns;
		}
		else if (queue->head - queue->unreleased >= NUM_SLOTS - WALSPEED_MAX_BATCHES - 1)
		{
			/* Its slot will soon be needed. Nobody will wait for its clients. */
			queue->returning = 0;
			queue->expected_from = queue->unreleased + 1;
		}
		else
			break;
	}
}

/*
 * Stops waiting for the clients of released batches: they have taken too long.
 */
static void
give_up_on_returning(void)
{
	queue->returning = 0;
	queue->expected_from = queue->unreleased;
}

/* Takes a prompt client off the count of a batch that has retired, if it is on it. */
static bool
note_return(uint64 ticket)
{
	/* It waited for no standby, though others in its batch do. */
	if (ticket >= queue->unreleased)
	{
		batch_of(ticket)->prompt_members--;
		return false;
	}
	if (ticket < queue->expected_from || queue->returning == 0)
		return false;
	queue->returning--;
	return true;
}

/* Notes a commit's arrival, once, and judges whether its client is prompt. */
static void
arrive(WalspeedRequest *request, int64 now_ns)
{
	WalspeedClient *client = request->client;
	WalspeedCommitters committers = current_committers();
	int64		horizon_ns;

	queue->model.write_ns = request->write_ns;
	horizon_ns = walspeed_group_horizon_ns(&queue->model, committers);
	release(client->released_ns > client->done_ns ? client->ticket : 0, now_ns);
	if (note_return(client->ticket))
	{
		walspeed_model_observe_return(&queue->model, now_ns - queue->released_ns, now_ns - queue->returned_ns);
		queue->returned_ns = now_ns;
	}
	if (now_ns - queue->released_ns > 2 * horizon_ns)
		give_up_on_returning();
	request->prompt = walspeed_client_is_prompt(&client->promptness, now_ns - Max(client->done_ns, client->released_ns),
												horizon_ns);
	client->standby_ns = walspeed_client_standby_ns(client->standby_ns, Max(client->released_ns - client->done_ns, 0));
	request->arrived = true;
	queue->arrived_ns = now_ns;
	if (committers.writing > 0)
		queue->crowded_ns = now_ns;
}

void
walspeed_schedule_committed(const WalspeedRequest *request, int64 now_ns)
{
	request->client->ticket = request->prompt ? request->ticket : 0;
	request->client->done_ns = now_ns;
}

/* Makes the request a member of that batch, unless it is one. */
static void
join(WalspeedRequest *request, uint64 ticket)
{
	Batch	   *batch = batch_of(ticket);

	if (request->ticket == ticket)
		return;

	/* Leave any batch that was claimed without all of our WAL. */
	if (request->ticket >= queue->head)
	{
		batch_of(request->ticket)->members--;
		batch_of(request->ticket)->prompt_members -= request->prompt;
	}
	else if (request->prompt)
		(void) note_return(request->ticket);

	request->ticket = ticket;
	request->is_timekeeper = false;
	batch->members++;
	batch->prompt_members += request->prompt;
	if (request->prompt)
		batch->standby_ns = Max(batch->standby_ns, request->client->standby_ns);
	if (ticket == queue->open)
		batch->end = Max(batch->end, request->target);
}

static WalspeedBatchAction
sleep_on(uint64 ticket, int64 timeout_ns)
{
	Batch	   *batch = batch_of(ticket);
	WalspeedBatchAction action = {.kind = WALSPEED_BATCH_DO_SLEEP,.futex = &batch->futex,.timeout_ns = timeout_ns};

	action.seen = pg_atomic_read_u32(&batch->futex);
	batch->has_sleepers = true;
	return action;
}

static void
wake_all(Batch *batch, WalspeedWakeups *wakeups)
{
	pg_atomic_fetch_add_u32(&batch->futex, 1);
	if (batch->has_sleepers)
		wakeups->all_of[wakeups->count++] = &batch->futex;
	batch->has_sleepers = false;
}

/* ---- Claiming the open batch ---- */

/*
 * How far the open batch may go. It stays within a segment, since one flush
 * covers one file. By rule 2, it also stays short of zeros that are in flight.
 */
static XLogRecPtr
batch_limit(void)
{
	XLogRecPtr	limit = Min(walspeed_unit_end(queue->claimed, wal_segment_size),
							walspeed_round_down(queue->claimed + MAX_BATCH_BYTES, XLOG_BLCKSZ));

	return queue->zeroing && !WALSPEED_FAULT(ZERO_OVERLAP) ? Min(limit, queue->zeroed_upto) : limit;
}

/*
 * Must the open batch wait for a write in flight, by rule 2, 4 or 5, or by the
 * plan? Of the batches, only the newest can share a block with it.
 */
static bool
is_blocked(const WalspeedRequest *request)
{
	const Batch *last = batch_of(queue->open - 1);
	int			max_batches = request->plan & WALSPEED_PLAN_ONE_WRITE ? 1 : WALSPEED_MAX_BATCHES;

	if (batch_limit() == queue->claimed || queue->open - queue->head >= max_batches)
		return true;
	if (queue->zeroing && !request->method.direct && !WALSPEED_FAULT(MIXED_METHODS))
		return true;
	if (queue->head == queue->open)
		return false;
	if (!walspeed_method_equal(last->method, request->method) && !WALSPEED_FAULT(MIXED_METHODS))
		return true;
	return !last->durable && last->blocks_end > queue->claimed && !WALSPEED_FAULT(OVERLAP);
}

/* Is another commit likely to come while the open batch is in flight? */
static bool
is_crowded(int64 now_ns)
{
	return queue->returning > 0 || now_ns - queue->crowded_ns < CROWDED_LATENCIES * queue->model.write_ns;
}

/*
 * Rule 3. Zeros that a batch writes keep the next one waiting, by rule 2, so
 * where batches overlap the WAL writer is asked to put them there first.
 */
static void
plan_zeros(WalspeedBatchAction *action, bool overlapping)
{
	WalspeedWrite *write = &action->write;
	XLogRecPtr	page_end = walspeed_round_up(write->wal_end, XLOG_BLCKSZ);

	if (write->upto > queue->zeroed_upto && !WALSPEED_FAULT(NO_PAGE_ZEROING))
	{
		write->upto = page_end;
		if (overlapping && page_end > write->wal_end)
			write->upto = Min(page_end + INLINE_ZERO_BYTES, walspeed_round_up(page_end, wal_segment_size));
	}
	queue->zeroed_upto = Max(queue->zeroed_upto, Max(write->upto, page_end));

	if (overlapping && !queue->zeroing_wanted && queue->zeroed_upto % wal_segment_size != 0 &&
		queue->zeroed_upto < page_end + WALSPEED_MAX_ZERO_BYTES)
		action->wake_walwriter = queue->zeroing_wanted = true;
}

/*
 * Gives the open batch, up to "end", to the caller to write, and opens the
 * next. The caller has checked is_blocked(), and all insertions before "end"
 * have finished.
 */
static WalspeedBatchAction
claim(const WalspeedRequest *request, XLogRecPtr end, int64 now_ns)
{
	Batch	   *batch = batch_of(queue->open);
	Batch	   *next = batch_of(queue->open + 1);
	WalspeedBatchAction action = {.kind = WALSPEED_BATCH_DO_WRITE,.ticket = queue->open,.futex = &batch->futex};

	end = Min(end, batch_limit());
	Assert(end > queue->claimed);
	Assert(queue->open - queue->head < WALSPEED_MAX_BATCHES);
	Assert(!batch->durable);

	action.write.tli = queue->tli;
	action.write.method = request->method;
	action.write.block_size = request->block_size;
	action.write.from = walspeed_round_down(queue->claimed, request->block_size);
	action.write.wal_end = end;
	action.write.upto = walspeed_round_up(end, request->block_size);
	action.mattered = batch->mattered | WALSPEED_PLAN_DIRECT | WALSPEED_PLAN_DSYNC;
	plan_zeros(&action, (request->plan & action.mattered & WALSPEED_PLAN_OVERLAP) != 0);

	action.write.overlapped = queue->head < queue->open;
	action.wal_bytes = end - queue->claimed;
	if (request->client)
		queue->next_write_ns = walspeed_group_pace(&queue->model, queue->next_write_ns, now_ns);

	/* A trial of overlap must not live on savings that would not last. */
	if (request->client && !(request->plan & WALSPEED_PLAN_OVERLAP))
	{
		queue->padding_credit = Min(queue->padding_credit, 0);
		queue->credited_upto = Max(queue->credited_upto, end);
	}
	action.wake_members = end < batch->end;
	if (action.wake_members)
		pg_atomic_fetch_add_u32(&batch->futex, 1);

	batch->end = queue->claimed = end;
	batch->blocks_end = action.write.upto;
	batch->method = request->method;

	next->members = next->prompt_members = 0;
	next->end = InvalidXLogRecPtr;
	next->gather_start_ns = next->standby_ns = 0;
	next->has_timekeeper = next->being_padded = next->durable = false;
	next->mattered = 0;
	queue->open++;

	pg_atomic_monotonic_advance_u64(&walspeed_stats->max_in_flight, queue->open - queue->head);
	return action;
}

/* ---- Deciding ---- */

/* Is a block boundary within the padding that is allowed? If so, fills in the action. */
static bool
plan_padding(WalspeedRequest *request, Batch *batch, WalspeedBatchAction *action)
{
	int			size = walspeed_padding_size(batch->end, request->block_size);
	XLogRecPtr	limit = Min(Min(queue->zeroed_upto, batch_limit()), batch->end + WALSPEED_RIDE_ALONG_BYTES);

	if (batch->end > queue->credited_upto)
	{
		queue->padding_credit = walspeed_padding_credit(queue->padding_credit,
														batch->end - queue->credited_upto);
		queue->credited_upto = batch->end;
	}
	if (request->padded_at == batch->end || size < 0 || size > queue->padding_credit ||
		batch->end + size > limit)
		return false;

	request->padded_at = batch->end;
	batch->being_padded = true;
	action->kind = WALSPEED_BATCH_DO_PAD;
	action->ticket = queue->open;
	action->max_padding = queue->padding_credit;
	action->padding_limit = limit;
	return true;
}

/*
 * A commit is in the open batch, and nothing in flight stands in its way.
 * Should it pad, write at once, or wait for more members?
 */
static WalspeedBatchAction
decide_for_group(WalspeedRequest *request, Batch *batch, int64 now_ns)
{
	WalspeedCommitters committers = current_committers();
	bool		tuned = request->fixed_delay_ns < 0;
	bool		complete = !(request->plan & WALSPEED_PLAN_GATHER) || walspeed_group_is_complete(&queue->model, committers);
	int64		patience_ns = 0;
	WalspeedBatchAction action = {0};

	/*
	 * A write too soon beside others is put off. That needs no timer: the
	 * next commit to arrive looks again, and so does a member when a write
	 * ends.
	 */
	if (queue->head < queue->open && now_ns < queue->next_write_ns && walspeed_group_is_paced(committers))
		return sleep_on(queue->open, 0);

	if (committers.returning > 0)
		batch->mattered |= WALSPEED_PLAN_GATHER;
	if (batch->gather_start_ns == 0)
		batch->gather_start_ns = now_ns;
	if (!tuned)
		patience_ns = request->fixed_delay_ns - Max(0, now_ns - batch->gather_start_ns);
	else if (!complete)
		patience_ns = walspeed_group_patience_ns(&queue->model, committers, now_ns - batch->gather_start_ns,
												 now_ns - Max(queue->arrived_ns, queue->released_ns));

	if (patience_ns <= 0 ? is_crowded(now_ns) : tuned && walspeed_group_may_go_early(committers))
	{
		batch->mattered |= WALSPEED_PLAN_OVERLAP;
		if ((request->plan & WALSPEED_PLAN_OVERLAP) && plan_padding(request, batch, &action))
			return action;
	}

	if (patience_ns <= 0)
	{
		if (!complete)
		{
			walspeed_count(WALSPEED_GROUP_TIMEOUTS, 1);
			give_up_on_returning();
		}
		return claim(request, batch->end, now_ns);
	}

	/*
	 * One member sleeps with a timeout, on behalf of all. Most often the last
	 * to arrive claims the batch, and that timer never fires.
	 */
	if (batch->has_timekeeper)
		return sleep_on(queue->open, 0);
	batch->has_timekeeper = request->is_timekeeper = true;
	return sleep_on(queue->open, patience_ns);
}

/* Chooses the next action for a request whose WAL is not yet published. */
static WalspeedBatchAction
decide(WalspeedRequest *request, int64 now_ns)
{
	Batch	   *batch = batch_of(queue->open);
	XLogRecPtr	padded_to = request->padded_to;

	request->padded_to = InvalidXLogRecPtr;

	/* If a batch in flight covers it, there is only that to wait for. */
	if (request->upto <= queue->claimed)
	{
		uint64		ticket = queue->head;

		while (batch_of(ticket)->end < request->upto)
			ticket++;
		if (request->joins)
			join(request, ticket);
		return sleep_on(ticket, 0);
	}

	/* An inserter or the WAL writer, which waits only for writes under way. */
	if (!request->joins)
	{
		if (is_blocked(request))
			return sleep_on(queue->head, 0);

		/*
		 * Bulk WAL gets a batch of its own, after the one that commits wait
		 * for.
		 */
		return claim(request, batch->members > 0 ? batch->end : request->target, now_ns);
	}

	join(request, queue->open);
	if (request->is_timekeeper)
		batch->has_timekeeper = request->is_timekeeper = false;
	if (batch->being_padded || is_blocked(request))
		return sleep_on(queue->open, 0);
	if (padded_to > queue->claimed)
		return claim(request, padded_to, now_ns);
	if (!request->client || batch->end > batch_limit())
		return claim(request, batch->end, now_ns);
	return decide_for_group(request, batch, now_ns);
}

WalspeedBatchAction
walspeed_schedule_next(WalspeedRequest *request, int64 now_ns)
{
	WalspeedBatchAction action = {.kind = WALSPEED_BATCH_DO_NONE};

	SpinLockAcquire(&queue->lock);
	if (request->client && !request->arrived)
		arrive(request, now_ns);
	if (request->upto > walspeed_xlog_flushed())
	{
		release(0, now_ns);
		action = decide(request, now_ns);
	}
	SpinLockRelease(&queue->lock);
	return action;
}

/* ---- Reports of actions taken ---- */

/*
 * Reports a DO_PAD. All insertions below the boundary, if there is one, have
 * finished.
 */
void
walspeed_schedule_padded(WalspeedRequest *request, const WalspeedBatchAction *action,
						 XLogRecPtr boundary, uint32 size)
{
	request->padded_to = boundary;
	SpinLockAcquire(&queue->lock);
	queue->padding_credit -= walspeed_padding_cost(size);
	if (action->ticket == queue->open)
		batch_of(action->ticket)->being_padded = false;
	SpinLockRelease(&queue->lock);
}

/*
 * For a batch's writer. Returns a sleep, until every earlier batch has
 * retired.
 */
WalspeedBatchAction
walspeed_schedule_await_head(uint64 ticket)
{
	WalspeedBatchAction action = {.kind = WALSPEED_BATCH_DO_NONE};

	SpinLockAcquire(&queue->lock);
	if (queue->head < ticket)
		action = sleep_on(ticket - 1, 0);
	SpinLockRelease(&queue->lock);
	return action;
}

/*
 * Reports that a DO_WRITE is durable, and retires every batch that no longer
 * has an unfinished one before it. This is the only place where the engine
 * publishes. The caller must do the wake-ups.
 */
WalspeedWakeups
walspeed_schedule_written(const WalspeedBatchAction *action, int64 now_ns)
{
	WalspeedWakeups wakeups = {0};
	Batch	   *batch = batch_of(action->ticket);

	SpinLockAcquire(&queue->lock);
	Assert(action->ticket >= queue->head && action->ticket < queue->open);
	Assert(!batch->durable);
	batch->durable = true;
	if (WALSPEED_FAULT(PUBLISH_EARLY))
		walspeed_xlog_publish(batch->end);

	/*
	 * Rule 1. The open batch is never durable, so this stops there at the
	 * latest.
	 */
	for (; (batch = batch_of(queue->head))->durable; queue->head++)
	{
		walspeed_xlog_publish(batch->end);
		wakeups.published = true;
		wake_all(batch, &wakeups);
		batch->due_ns = now_ns + batch->standby_ns;
	}
	release(0, now_ns);
	Assert(queue->head <= queue->open);

	/* Members that were blocked need one of them to take the lead. */
	batch = batch_of(queue->open);
	if (batch->members > 0 && !batch->has_timekeeper)
	{
		pg_atomic_fetch_add_u32(&batch->futex, 1);
		wakeups.one_of = &batch->futex;
	}
	SpinLockRelease(&queue->lock);
	return wakeups;
}

/*
 * The caller has set the method. Only the segment being written is zeroed: a
 * later one may yet be removed, and must not be opened.
 */
bool
walspeed_schedule_begin_zeroing(WalspeedWrite *write, bool unasked)
{
	bool		begun;

	SpinLockAcquire(&queue->lock);
	Assert(!queue->zeroing);
	write->tli = queue->tli;
	write->from = write->wal_end = queue->zeroed_upto;
	write->upto = Min(write->from + WALSPEED_MAX_ZERO_BYTES, walspeed_round_up(write->from, wal_segment_size));
	begun = (queue->zeroing_wanted || unasked) && write->method.direct &&
		write->from > queue->claimed && write->from < write->upto;

	/*
	 * Rule 5. The zeros make themselves durable, so only direct against
	 * buffered matters.
	 */
	if (queue->head < queue->open && !batch_of(queue->head)->method.direct && !WALSPEED_FAULT(MIXED_METHODS))
		begun = false;
	queue->zeroing = queue->zeroing_wanted = begun;
	SpinLockRelease(&queue->lock);
	return begun;
}

WalspeedWakeups
walspeed_schedule_end_zeroing(const WalspeedWrite *write)
{
	WalspeedWakeups wakeups = {0};

	SpinLockAcquire(&queue->lock);
	Assert(queue->zeroing);

	/*
	 * WAL may have run into the zeros, or a buffered write may be waiting for
	 * them. Wake all who wait, not just one to lead: an inserter that needs a
	 * buffer may be among them.
	 */
	wake_all(batch_of(queue->open), &wakeups);
	queue->zeroed_upto = Max(queue->zeroed_upto, write->upto);
	queue->zeroing = queue->zeroing_wanted = false;
	SpinLockRelease(&queue->lock);
	return wakeups;
}
