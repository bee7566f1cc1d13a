/*-------------------------------------------------------------------------
 *
 * catch_up.c
 *	  Rebuilds all the pending pages.
 *
 * The startup process puts a round's chains in one list, from which any process
 * can claim a few at a time. The rebuilders do so until it is exhausted.
 *
 * No rebuilder is needed, though, and one may exit with chains that it has
 * claimed. So the process that must not go on while a page is pending walks the
 * whole list last. While the server is closed, that is the startup process, and
 * afterwards it is the checkpointer.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "common/int.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/startup.h"
#include "storage/fd.h"
#include "storage/latch.h"
#include "utils/pgstat_internal.h"
#include "utils/timestamp.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/helpers.h"
#include "walspeed/core/injection.h"
#include "walspeed/core/settings.h"
#include "walspeed/os/clock.h"
#include "walspeed/os/cpu.h"
#include "walspeed/replay/restart/catch_up.h"
#include "walspeed/replay/restart/chain_reader.h"
#include "walspeed/replay/restart/files.h"
#include "walspeed/replay/restart/head_start.h"
#include "walspeed/replay/restart/pending.h"
#include "walspeed/replay/stats.h"
#include "walspeed/replay/writes/checkpointer_access.h"
#include "walspeed/replay/writes/cleaner.h"
#include "walspeed/replay/writes/forecast.h"
#include "walspeed/seams.h"

/* Work is counted in records. A page costs as much as this many, beyond its own. */
#define PAGE_WORK 20

/* A claim ends once it has this much, which takes a millisecond or two. */
#define TASK_WORK 4096

/* Chains of this length come first, since they are both slow and soon wanted. */
#define LONG_CHAIN 1024

/* What a process is taken to do in a second, until that has been measured. */
#define ASSUMED_RATE 2e6

/* How often those who wait for others look again. */
#define POLL_MS 10

/* A rebuilder that gives way after each task keeps about a quarter of a processor. */
#define GIVE_WAY_MS 5

typedef struct CatchUp
{
	/* The startup process sets these before it sets "unclaimed". */
	WalspeedCell first;
	uint32		pages;
	uint64		work;
	int64		began_ns;
	bool		in_a_hurry;

	pg_atomic_uint32 unclaimed; /* the rest of the list */
	pg_atomic_uint64 work_done;
	pg_atomic_uint32 in_background; /* the server is open, and the index in
									 * use */
} CatchUp;

typedef struct Order
{
	WalspeedCell *end;			/* of the list of short chains */
	WalspeedChain **long_chains;
	int			num_long;
	int			capacity;
} Order;

static CatchUp *shared;

static void
init_shmem(void *memory)
{
	shared = memory;
	pg_atomic_init_u32(&shared->unclaimed, WALSPEED_NO_CELL);
	pg_atomic_init_u64(&shared->work_done, 0);
	pg_atomic_init_u32(&shared->in_background, 0);
}

const WalspeedShmem walspeed_catch_up_shmem = {
	.name = "walspeed catch-up",
	.size = sizeof(CatchUp),
	.init = init_shmem,
};

static bool
is_in_background(void)
{
	return pg_atomic_read_u32(&shared->in_background) != 0;
}

/* ---- The list ---- */

static inline uint64
work_of(const WalspeedChain *chain)
{
	return (uint64) chain->length + PAGE_WORK;
}

static void
enlist(WalspeedChain *chain, void *argument)
{
	Order	   *order = argument;

	if (!walspeed_chain_is_pending(chain))
		return;
	shared->work += work_of(chain);
	if (chain->length < LONG_CHAIN)
	{
		*order->end = walspeed_cell_number(chain);
		order->end = &chain->next;
		return;
	}
	if (order->num_long == order->capacity)
		order->long_chains = repalloc_array(order->long_chains, WalspeedChain *, order->capacity *= 2);
	order->long_chains[order->num_long++] = chain;
}

static int
compare_lengths(const void *a, const void *b)
{
	return pg_cmp_u32((*(WalspeedChain *const *) a)->length, (*(WalspeedChain *const *) b)->length);
}

/* Ends the analysis of a round, and lets the rebuilders begin. */
void
walspeed_catch_up_begin(void)
{
	Order		order = {&shared->first, palloc_array(WalspeedChain *, 64), 0, 64};

	walspeed_settle_all();
	shared->work = 0;
	for (WalspeedFork *fork = walspeed_cell(walspeed_chains->forks); fork != NULL; fork = walspeed_cell(fork->next))
		walspeed_fork_visit(fork, 0, enlist, &order);
	*order.end = WALSPEED_NO_CELL;
	qsort(order.long_chains, order.num_long, sizeof(WalspeedChain *), compare_lengths);
	for (int i = 0; i < order.num_long; i++)
	{
		order.long_chains[i]->next = shared->first;
		shared->first = walspeed_cell_number(order.long_chains[i]);
	}
	pfree(order.long_chains);

	shared->pages = walspeed_pages_pending();
	shared->began_ns = walspeed_now_ns();
	pg_atomic_write_u64(&shared->work_done, 0);
	walspeed_replay_count(WALSPEED_REPLAY_ROUNDS, 1);

	/* Pairs with the exchange in do_task(), which must see the whole index. */
	pg_atomic_write_membarrier_u32(&shared->unclaimed, shared->first);
	(void) walspeed_helper_wake(WALSPEED_REBUILDER);
}

/* Returns the chain after the task that begins with this one. */
static WalspeedCell
end_of_task(WalspeedCell cell)
{
	for (uint64 work = 0; cell != WALSPEED_NO_CELL && work < TASK_WORK;)
	{
		const WalspeedChain *chain = walspeed_cell(cell);

		work += work_of(chain);
		cell = chain->next;
	}
	return cell;
}

/* Asks the kernel for the pages that will be read, so that those reads overlap. */
static void
hint_pages(WalspeedCell first, WalspeedCell end)
{
	for (WalspeedChain *chain = walspeed_cell(first); chain != walspeed_cell(end); chain = walspeed_cell(chain->next))
	{
		WalspeedFork *fork = walspeed_cell(chain->fork);

		if (chain->from_scratch || !walspeed_chain_is_pending(chain) || (io_direct_flags & IO_DIRECT_DATA))
			continue;
		LWLockAcquire(&fork->lock, LW_SHARED);
		if (walspeed_chain_is_pending(chain))
			(void) smgrprefetch(smgropen(fork->locator, INVALID_PROC_NUMBER), fork->number, chain->block, 1);
		LWLockRelease(&fork->lock);
	}
}

/* The caller holds the index's lock. Returns the work that the chains stand for. */
static uint64
finish_pages(WalspeedCell first, WalspeedCell end)
{
	uint64		work = 0;

	/* Redo drops no file while a round is being rebuilt. */
	walspeed_close_stale_files();
	walspeed_chain_reader_map();
	hint_pages(first, end);
	for (WalspeedChain *chain = walspeed_cell(first); chain != walspeed_cell(end); chain = walspeed_cell(chain->next))
	{
		walspeed_pending_finish(chain);
		walspeed_cleaner_buffer_taken();
		work += work_of(chain);
	}
	return work;
}

static bool
tasks_remain(void)
{
	return pg_atomic_read_u32(&shared->unclaimed) != WALSPEED_NO_CELL;
}

/* Claims some chains, if any are left, and finishes them. */
static void
do_task(void)
{
	WalspeedCell first;
	WalspeedCell end;

	LWLockAcquire(&walspeed_chains->lock, LW_SHARED);
	first = pg_atomic_read_membarrier_u32(&shared->unclaimed);
	do
		end = end_of_task(first);
	while (first != end && !pg_atomic_compare_exchange_u32(&shared->unclaimed, &first, end));
	if (first != end)
		pg_atomic_fetch_add_u64(&shared->work_done, finish_pages(first, end));
	LWLockRelease(&walspeed_chains->lock);
}

/* ---- Reporting ---- */

/* A guess at the time for a catch-up that has yet to begin. */
double
walspeed_catch_up_seconds(uint64 records, uint32 pages)
{
	return (records + (uint64) pages * PAGE_WORK) / ASSUMED_RATE / Max(walspeed_helpers_running(WALSPEED_REBUILDER), 1);
}

/* The time for the rest of the catch-up, and for the checkpoint that follows it. */
double
walspeed_catch_up_seconds_left(void)
{
	uint64		done = pg_atomic_read_u64(&shared->work_done);
	uint32		pending = walspeed_pages_pending();
	double		rate = done == 0 ? ASSUMED_RATE : (double) done * NS_PER_S / (walspeed_now_ns() - shared->began_ns);

	return (pending == 0 ? 0 : (shared->work - Min(done, shared->work)) / rate) + walspeed_checkpoint_seconds(pending);
}

static void
log_progress(void)
{
	static int64 logged_ns;		/* by this process */
	int64		now_ns = walspeed_now_ns();
	uint32		pending = walspeed_pages_pending();

	if (log_startup_progress_interval == 0 || pending == 0 ||
		(now_ns - Max(logged_ns, shared->began_ns)) / NS_PER_MS < log_startup_progress_interval)
		return;
	logged_ns = now_ns;
	ereport(LOG,
			errmsg("walspeed: restart progress: %d%% of pages rebuilt, %u to go, about %.0f s left",
				   (int) (100.0 * (shared->pages - pending) / shared->pages), pending,
				   walspeed_catch_up_seconds_left()));
}

/* ---- The end of a round ---- */

static void
announce_end(double checkpoint_seconds)
{
	walspeed_replay_stats->caught_up_at = GetCurrentTimestamp();
	walspeed_helper_dismiss(WALSPEED_REBUILDER);
	ereport(LOG,
			errmsg("walspeed: restart caught up in %.1f s: %u pages, " UINT64_FORMAT " on demand; about %.0f s left for the checkpoint",
				   (double) (walspeed_now_ns() - shared->began_ns) / NS_PER_S, shared->pages,
				   walspeed_replay_counted(WALSPEED_REPLAY_PAGES_REBUILT_ON_DEMAND), checkpoint_seconds));
}

/* Empties the index once no page is pending. Any number of processes may try. */
static void
end_round(void)
{
	double		checkpoint_seconds = is_in_background() ? walspeed_checkpoint_seconds(0) : 0;

	Assert(walspeed_pages_pending() == 0);
	walspeed_chain_reader_unmap();

	/* This waits for those who are still storing free space. */
	LWLockAcquire(&walspeed_chains->lock, LW_EXCLUSIVE);
	pg_atomic_write_u32(&shared->unclaimed, WALSPEED_NO_CELL);
	shared->first = WALSPEED_NO_CELL;
	walspeed_head_start_forget_all();
	walspeed_chains_empty();

	/* The checkpoint waits for this flag, and so comes after the message. */
	if (is_in_background())
		announce_end(checkpoint_seconds);
	pg_atomic_write_membarrier_u32(&shared->in_background, 0);
	LWLockRelease(&walspeed_chains->lock);
}

/* What the startup process or the checkpointer must not leave undone for long. */
static void
attend(void)
{
	if (AmStartupProcess())
		ProcessStartupProcInterrupts();
	else
		walspeed_checkpointer_attend();
	log_progress();
}

/*
 * For the startup process or the checkpointer. Returns only when no page is
 * pending and the index is empty, and raises the error of a page that cannot be
 * rebuilt.
 */
void
walspeed_catch_up_complete(void)
{
	for (; tasks_remain(); attend())
		do_task();

	/* A page that another process is working on makes us wait for it. */
	for (WalspeedCell first = shared->first; first != WALSPEED_NO_CELL && walspeed_pages_pending() > 0; attend())
	{
		WalspeedCell end = WALSPEED_NO_CELL;

		LWLockAcquire(&walspeed_chains->lock, LW_SHARED);
		if (shared->first != WALSPEED_NO_CELL)
		{
			end = end_of_task(first);
			(void) finish_pages(first, end);
		}
		LWLockRelease(&walspeed_chains->lock);
		first = end;
	}

	/* That process may have made the buffer valid, and have yet to count it. */
	for (; walspeed_pages_pending() > 0; attend())
		pg_usleep(100);
	end_round();
}

/* ---- While the server is open ---- */

/* pg_wal may fill before a checkpoint falls due. This comes before the hand-over. */
void
walspeed_catch_up_hurry(void)
{
	shared->in_a_hurry = true;
}

/* The startup process is about to exit, and leaves the rest to the others. */
void
walspeed_catch_up_in_background(void)
{
	pg_atomic_write_u32(&shared->in_background, 1);
}

/* A test keeps pages pending with this, for as long as nobody needs them all. */
static bool
is_held(void)
{
	return WALSPEED_INJECTED("catch-up-held");
}

/*
 * The checkpointer calls this before it looks for requests. It waits here for
 * the catch-up, so that all the requests that come meanwhile make one checkpoint.
 * It takes part only if no rebuilder runs, to leave the clients a processor.
 */
void
walspeed_catch_up_before_requests(void)
{
	for (; is_in_background() && tasks_remain() && !walspeed_checkpoint_is_awaited(); attend())
	{
		if (walspeed_helpers_running(WALSPEED_REBUILDER) == 0 && !is_held())
			do_task();
		else
		{
			(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, POLL_MS,
							 WAIT_EVENT_CHECKPOINT_DELAY_START);
			ResetLatch(MyLatch);
		}
	}
}

/*
 * CreateCheckPoint() calls this before it chooses a redo point. A pending page is
 * in no buffer, so the checkpoint would not write it, and would remove its WAL.
 */
void
walspeed_catch_up_before_checkpoint(void)
{
	if ((walspeed_pages_pending() > 0 || is_in_background()) && !WALSPEED_FAULT(NO_CHECKPOINT_WAIT))
		walspeed_catch_up_complete();

	/* A rebuilder may have ended the round. */
	walspeed_chain_reader_unmap();
	WALSPEED_INJECTION_POINT("checkpoint-begins");
}

/* ---- The rebuilders ---- */

int
walspeed_rebuilder_count(void)
{
	if (!walspeed_restart_is_wanted())
		return 0;
	if (walspeed_restart_workers >= 0)
		return walspeed_restart_workers;
	return Min(Max(walspeed_cpu_count() - 1, 1), WALSPEED_MAX_RESTART_WORKERS);
}

void
walspeed_rebuilder_begin(void)
{
	walspeed_report_own_errors(&walspeed_replay_stats->report);
}

/*
 * Clients come first when processors are short, unless a checkpoint is needed. A
 * low priority would leave us preempted while we hold locks, so we pause between
 * tasks instead.
 */
static bool
should_give_way(void)
{
	return (walspeed_cpu_was_contended() || WALSPEED_INJECTED("processor-is-contended")) &&
		is_in_background() && !shared->in_a_hurry && !walspeed_checkpoint_is_due();
}

long
walspeed_rebuilder_work(void)
{
	if (tasks_remain())
	{
		if (is_held())
			return POLL_MS;
		do_task();
		if (!should_give_way())
			return 0;
		WALSPEED_INJECTION_POINT("rebuilder-gives-way");
		return GIVE_WAY_MS;
	}
	if (walspeed_head_start_advance())
		return 0;

	walspeed_chain_reader_unmap();
	pgstat_flush_io(true);

	/* The checkpointer may be busy with the sync of the data directory. */
	if (is_in_background() && walspeed_pages_pending() == 0)
		end_round();
	return 10 * POLL_MS;
}
