/*-------------------------------------------------------------------------
 *
 * skip.c
 *	  Commits a transaction whose new relations have skipped WAL.
 *
 * With wal_level = minimal, each such relation must be either logged or synced
 * before the commit record. This file plans which, and reports the time taken to
 * the policy. The others in this folder:
 *
 * skip_policy.c     the cost model
 * persist.c         logging and syncing
 * storage_access.c  lends us storage.c's list of such relations
 *
 * pool/ finds and writes their buffers. docs/internals/skip.md has the design.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/storage.h"
#include "miscadmin.h"
#include "storage/spin.h"
#include "walspeed/core/commit_waits.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/settings.h"
#include "walspeed/core/stats.h"
#include "walspeed/os/clock.h"
#include "walspeed/pool/lookup.h"
#include "walspeed/seams.h"
#include "walspeed/skip/persist.h"
#include "walspeed/skip/skip.h"
#include "walspeed/skip/storage_access.h"

/*
 * A process works on a copy of the model, and stores that. Of two that do so at
 * once, one's measurement is lost, which does no harm.
 */
typedef struct SharedModel
{
	slock_t		lock;
	WalspeedCostModel model;
} SharedModel;

/* A time, and how long the commits of other processes had waited for WAL by then. */
typedef struct Moment
{
	int64		time_ns;
	WalspeedCommitWaits others;
} Moment;

/* The measurement of this process's transaction. */
typedef struct Measurement
{
	Moment		created;		/* its first new relation */
	Moment		synced;			/* the end of the sync branch */
	double		usual_wait_us;	/* of another commit, before ours began */
	bool		awaits_flush;	/* the outcome lacks only the log branch's
								 * time */
	WalspeedOutcome outcome;
} Measurement;

static SharedModel *shared;

/* Each backend has its own. */
static Measurement current;

static void
init_shmem(void *memory)
{
	shared = memory;
	SpinLockInit(&shared->lock);
	walspeed_skip_model_init(&shared->model);
}

const WalspeedShmem walspeed_skip_shmem = {
	.name = "walspeed skip costs",
	.size = sizeof(SharedModel),
	.init = init_shmem,
};

/* Only wal_level = minimal skips WAL, and the stock engine leaves that to PostgreSQL. */
static bool
in_force(void)
{
	return walspeed_lookup_enabled() && !XLogIsNeeded();
}

void
walspeed_skip_announce(void)
{
	if (!in_force())
		return;
	if (walspeed_may_tune(WALSPEED_TUNE_WAL_SKIP_THRESHOLD))
		ereport(LOG, errmsg("walspeed: new relations are logged or synced by measured cost"));
	else
		ereport(LOG, errmsg("walspeed: new relations are synced from %d kB (set by wal_skip_threshold)",
							wal_skip_threshold));
}

static WalspeedCostModel
fetch_model(void)
{
	WalspeedCostModel model;

	SpinLockAcquire(&shared->lock);
	model = shared->model;
	SpinLockRelease(&shared->lock);
	return model;
}

static void
store_model(const WalspeedCostModel *model)
{
	SpinLockAcquire(&shared->lock);
	shared->model = *model;
	SpinLockRelease(&shared->lock);
}

static uint64
threshold_setting(void)
{
	return (uint64) wal_skip_threshold * 1024 / BLCKSZ;
}

/*
 * Returns a load with no relations yet, and this session's limits.
 *
 * Logging more than the limit would hasten a checkpoint, or push others' pages
 * out of the pool, and no timing of this commit would show that.
 */
static WalspeedSkipWork
empty_load(void)
{
	WalspeedSkipWork load = {0};

	load.stock_threshold = threshold_setting();
	load.wal_limit = Min((uint64) max_wal_size_mb * 1024 * 1024 / BLCKSZ, (uint64) NBuffers) / 4;
	return load;
}

int64
walspeed_skip_break_even_bytes(void)
{
	WalspeedCostModel model = fetch_model();
	WalspeedSkipWork load = empty_load();

	if (!in_force())
		return -1;
	if (!walspeed_may_tune(WALSPEED_TUNE_WAL_SKIP_THRESHOLD))
		return threshold_setting() * BLCKSZ;
	return walspeed_skip_break_even(&model, &load) * BLCKSZ;
}

static Moment
now(void)
{
	Moment		moment = {walspeed_now_ns(), walspeed_commit_waits_of_others()};

	return moment;
}

static double
others_wait_us(const Moment *from, const Moment *to)
{
	return (to->others.wait_ns - from->others.wait_ns) / 1000.0;
}

/* How much longer than usual the commits of other processes waited, in all. */
static double
others_delay_us(const Moment *from, const Moment *to)
{
	return others_wait_us(from, to) - (to->others.commits - from->others.commits) * current.usual_wait_us;
}

/*
 * A transaction callback. Most of what logging costs is paid in the commit record's
 * flush, so the policy can learn only now. The transaction has committed by then,
 * so this must raise no error. After an abort, the measurement is dropped.
 */
static void
finish_measurement(XactEvent event, void *arg)
{
	if (!current.awaits_flush)
		return;
	current.awaits_flush = false;
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_PREPARE)
	{
		Moment		flushed = now();
		WalspeedCostModel model = fetch_model();

		/* An asynchronous commit leaves that cost to others, unseen. */
		if (event == XACT_EVENT_PREPARE || synchronous_commit > SYNCHRONOUS_COMMIT_OFF)
		{
			current.outcome.step_us[WALSPEED_PHASE_LOG] = (flushed.time_ns - current.synced.time_ns) / 1000.0;
			current.outcome.delay_us[WALSPEED_BRANCH_LOG] = others_delay_us(&current.synced, &flushed);
		}
		walspeed_skip_learn(&model, &current.outcome);
		store_model(&model);
	}
}

/* For storage.c, as the transaction gets its first relation that skips WAL. */
void
walspeed_skip_begin(void)
{
	static bool registered = false;

	if (!in_force())
		return;
	if (!registered)
		RegisterXactCallback(finish_measurement, NULL);
	registered = true;
	current.created = now();
}

/*
 * Notes how many other commits were in progress while the transaction ran, and how
 * long each took. What they take beyond that from now on is charged to us.
 */
static void
start_measurement(const Moment *start)
{
	double		wait_us = others_wait_us(&current.created, start);
	uint64		commits = start->others.commits - current.created.others.commits;

	memset(&current.outcome, 0, sizeof(current.outcome));
	current.usual_wait_us = wait_us / Max(commits, 1);
	if (commits > 0)
		current.outcome.bystanders = Min(wait_us * 1000 / Max(start->time_ns - current.created.time_ns, 1),
										 commits);
}

/*
 * Syncs the relations of "threshold" blocks or more, and logs the others.
 *
 * A truncated relation is always synced. It may be longer on disk than it now is,
 * and no record of its pages would cut it short again, so a crash could bring its
 * old rows back.
 */
static void
plan_by_threshold(WalspeedNewRel *rels, int nrels, uint64 threshold)
{
	for (int i = 0; i < nrels; i++)
	{
		rels[i].sync = (rels[i].truncated && !WALSPEED_FAULT(LOG_TRUNCATED)) ||
			rels[i].bulk.blocks >= threshold;
		rels[i].log_blocks = rels[i].sync ? 0 : rels[i].bulk.blocks;
	}
}

/*
 * Gives both branches something to time: syncs some relations in place of logging
 * them, and then logs some blocks of synced ones, which does not need doing. Every
 * relation is still either synced or logged whole.
 */
static void
add_trial(WalspeedNewRel *rels, int nrels, uint64 most_blocks)
{
	uint64		synced_files = 0;
	uint64		logged_blocks = 0;

	for (int i = 0; i < nrels; i++)
		synced_files += rels[i].sync ? rels[i].bulk.files : 0;
	for (int i = 0; i < nrels; i++)
	{
		if (rels[i].log_blocks > 0 && synced_files < WALSPEED_TRIAL_FILES)
		{
			rels[i].sync = true;
			rels[i].log_blocks = 0;
			synced_files += rels[i].bulk.files;
		}
		logged_blocks += rels[i].log_blocks;
	}
	for (int i = 0; i < nrels && logged_blocks < most_blocks; i++)
	{
		if (rels[i].sync && !rels[i].truncated)
		{
			rels[i].log_blocks = Min(rels[i].bulk.blocks, most_blocks - logged_blocks);
			logged_blocks += rels[i].log_blocks;
		}
	}
}

/* Lets the policy choose the threshold, and whether this commit is a trial. */
static void
plan_by_cost(WalspeedNewRel *rels, int nrels)
{
	WalspeedCostModel model = fetch_model();
	WalspeedSkipWork load = empty_load();
	uint64		threshold;
	bool		trial;

	load.bystanders = current.outcome.bystanders;
	for (int i = 0; i < nrels; i++)
		walspeed_load_add(&load, &rels[i].bulk, rels[i].truncated);
	threshold = walspeed_skip_threshold(&model, &load);
	plan_by_threshold(rels, nrels, threshold);

	trial = walspeed_skip_claim_trial(&model, &load, threshold);
	store_model(&model);
	if (trial)
	{
		add_trial(rels, nrels, walspeed_skip_trial_blocks(&load));
		walspeed_count(WALSPEED_SKIP_TRIALS, 1);
	}
}

/* Totals what the plans came to, for the policy and for the view. */
static void
count_plans(const WalspeedNewRel *rels, int nrels)
{
	WalspeedBulk *logged = &current.outcome.done[WALSPEED_BRANCH_LOG];
	WalspeedBulk *synced = &current.outcome.done[WALSPEED_BRANCH_SYNC];
	int			nlogged = 0;
	int			nsynced = 0;

	for (int i = 0; i < nrels; i++)
	{
		const WalspeedNewRel *rel = &rels[i];

		Assert(rel->sync || rel->log_blocks == rel->bulk.blocks);
		if (rel->sync)
			walspeed_bulk_add(synced, &rel->bulk);
		nsynced += rel->sync;
		nlogged += !rel->sync && rel->log_blocks > 0;
		logged->blocks += rel->log_blocks;
		logged->buffered += rel->log_blocks * ((double) rel->bulk.buffered / Max(rel->bulk.blocks, 1));
	}
	walspeed_count(WALSPEED_SKIP_LOGGED_RELATIONS, nlogged);
	walspeed_count(WALSPEED_SKIP_LOGGED_BYTES, logged->blocks * BLCKSZ);
	walspeed_count(WALSPEED_SKIP_SYNCED_RELATIONS, nsynced);
	walspeed_count(WALSPEED_SKIP_SYNCED_BYTES, synced->blocks * BLCKSZ);
	current.awaits_flush = nlogged + nsynced > 0;
}

/*
 * For smgrDoPendingSyncs(), at commit or prepare. Returns true once every pending
 * relation is synced, or is in WAL that the coming flush will cover. Returns false
 * if we did nothing, and PostgreSQL must do that. An error aborts the transaction.
 */
bool
walspeed_skip_commit(void)
{
	WalspeedPendingSync *pending;
	WalspeedNewRel *rels;
	int			nrels;
	Moment		start;

	if (!in_force())
		return false;

	pending = walspeed_storage_pending_syncs(&nrels);
	rels = palloc_array(WalspeedNewRel, nrels);
	for (int i = 0; i < nrels; i++)
		walspeed_persist_survey(&rels[i], pending[i].locator, pending[i].truncated);

	start = now();
	start_measurement(&start);
	if (walspeed_may_tune(WALSPEED_TUNE_WAL_SKIP_THRESHOLD))
		plan_by_cost(rels, nrels);
	else
		plan_by_threshold(rels, nrels, threshold_setting());

	/*
	 * Sync first. Otherwise the WAL writer would write our logged pages
	 * during the syncs, which would seem slower for it, and the logging
	 * faster.
	 */
	walspeed_persist_sync(rels, nrels, current.outcome.step_us);
	current.synced = now();
	current.outcome.delay_us[WALSPEED_BRANCH_SYNC] = others_delay_us(&start, &current.synced);
	walspeed_persist_log(rels, nrels);
	count_plans(rels, nrels);

	pfree(rels);
	pfree(pending);
	return true;
}
