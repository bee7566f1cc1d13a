/*-------------------------------------------------------------------------
 *
 * skip_policy.c
 *	  What logging and syncing new relations cost, and which to do. Pure arithmetic.
 *
 * A relation takes one of two "branches": it is logged, or it is synced. Either
 * is durable, so a wrong answer here only costs time.
 *
 * A branch's work falls into phases, which are timed. The model predicts a phase
 * as a sum of terms, each a price times a quantity, such as pages or files.
 *
 * Prices start as guesses, and each timed step corrects those of its terms. The
 * correction is that of a Kalman filter on their logarithms, without covariances:
 * a price moves by its share of the prediction and by how little is known of it.
 * So one commit replaces a guess, and one stall does not undo what many showed.
 *
 * A branch that is never taken would never be measured. A trial therefore adds a
 * bounded sample of it to a commit: the first after startup, one much larger than
 * any tried before, and later ones as a small budget allows.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <math.h>

#include "port/pg_bitutils.h"
#include "walspeed/skip/skip_policy.h"

/* Variances of logarithms: a guess may be out by a factor of ten, a timing by a third. */
#define GUESS_DOUBT 5.0
#define TIMING_NOISE 0.1
#define PRICE_DRIFT 0.005

/* A timing counts for no more than this many standard deviations. */
#define MAX_SURPRISE 3.0

#define MIN_PRICE_US 0.001
#define MAX_PRICE_US 1e7

/* The most that a commit can say of the drag, and how far it moves the estimate. */
#define MAX_DRAG 20.0
#define DRAG_GAIN 0.25

/*
 * A logged page has still to be written and synced. The checkpointer does that
 * later, and perhaps never, so only a part of it is charged.
 */
#define DEFERRED_SHARE 0.25

/* Of the time that commits spend on new relations, this much may go to trials. */
#define TRIAL_BUDGET 0.02

/* A trial logs up to one in this many of a large load's blocks. */
#define TRIAL_FRACTION 4

/* A sample this many times larger than any before it is tried at once. */
#define TRIAL_GROWTH 8

typedef struct TermInfo
{
	WalspeedSkipPhase step;
	double		guess_us;		/* for an ordinary SSD */
} TermInfo;

static const TermInfo terms[WALSPEED_NUM_TERMS] = {
	[WALSPEED_TERM_WRITE_PAGE] = {WALSPEED_PHASE_WRITE, 8},
	[WALSPEED_TERM_WRITEBACK_ONCE] = {WALSPEED_PHASE_WRITEBACK, 2000},
	[WALSPEED_TERM_WRITEBACK_FILE] = {WALSPEED_PHASE_WRITEBACK, 50},
	[WALSPEED_TERM_WRITEBACK_PAGE] = {WALSPEED_PHASE_WRITEBACK, 8},
	[WALSPEED_TERM_SYNC_FILE] = {WALSPEED_PHASE_SYNC, 300},
	[WALSPEED_TERM_LOG_ONCE] = {WALSPEED_PHASE_LOG, 500},
	[WALSPEED_TERM_LOG_PAGE] = {WALSPEED_PHASE_LOG, 20},
	[WALSPEED_TERM_LOG_READ] = {WALSPEED_PHASE_LOG, 5},
};

StaticAssertDecl(sizeof(WalspeedCostModel) <= 256, "the model is copied under a spinlock");

static double
clamp(double value, double low, double high)
{
	return Min(Max(value, low), high);
}

static WalspeedBranch
branch_of(WalspeedSkipPhase step)
{
	return step == WALSPEED_PHASE_LOG ? WALSPEED_BRANCH_LOG : WALSPEED_BRANCH_SYNC;
}

/* How many times the term's price is paid for these relations. */
static double
quantity(WalspeedTerm term, const WalspeedBulk *bulk)
{
	switch (term)
	{
		case WALSPEED_TERM_WRITE_PAGE:
			return bulk->buffered;
		case WALSPEED_TERM_WRITEBACK_ONCE:
			return bulk->files > 0;
		case WALSPEED_TERM_WRITEBACK_FILE:
			return bulk->files;
		case WALSPEED_TERM_SYNC_FILE:
			return Max(bulk->files, 1) - 1;
		case WALSPEED_TERM_LOG_ONCE:
			return 1;			/* the commit record is flushed in any case */
		case WALSPEED_TERM_WRITEBACK_PAGE:
		case WALSPEED_TERM_LOG_PAGE:
			return bulk->blocks;
		case WALSPEED_TERM_LOG_READ:
			return bulk->blocks - bulk->buffered;
		case WALSPEED_NUM_TERMS:
			break;
	}
	pg_unreachable();
}

void
walspeed_skip_model_init(WalspeedCostModel *model)
{
	memset(model, 0, sizeof(*model));
	for (int term = 0; term < WALSPEED_NUM_TERMS; term++)
	{
		model->price_us[term] = terms[term].guess_us;
		model->doubt[term] = GUESS_DOUBT;
	}

	/* Other commits queue behind logged pages, and need not behind a sync. */
	model->drag[WALSPEED_BRANCH_LOG] = 1;
}

void
walspeed_bulk_add(WalspeedBulk *sum, const WalspeedBulk *bulk)
{
	sum->files += bulk->files;
	sum->blocks += bulk->blocks;
	sum->buffered += bulk->buffered;
}

void
walspeed_load_add(WalspeedSkipWork *load, const WalspeedBulk *relation, bool truncated)
{
	Assert(relation->buffered <= relation->blocks);
	if (truncated)
		walspeed_bulk_add(&load->truncated, relation);
	else if (relation->blocks > 0)
		walspeed_bulk_add(&load->by_size[Min(pg_leftmost_one_pos64(relation->blocks),
											 WALSPEED_SIZE_CLASSES - 1)], relation);
}

double
walspeed_skip_predict(const WalspeedCostModel *model, WalspeedSkipPhase step, const WalspeedBulk *bulk)
{
	double		time_us = 0;

	for (int term = 0; term < WALSPEED_NUM_TERMS; term++)
		if (terms[term].step == step)
			time_us += model->price_us[term] * quantity(term, bulk);
	return time_us;
}

/* What a branch adds to this commit and to others, in microseconds. */
static double
cost(const WalspeedCostModel *model, WalspeedBranch branch, const WalspeedBulk *bulk, double bystanders)
{
	const double *price = model->price_us;
	double		time_us = 0;

	for (int term = 0; term < WALSPEED_NUM_TERMS; term++)
		if (branch_of(terms[term].step) == branch && term != WALSPEED_TERM_LOG_ONCE)
			time_us += price[term] * quantity(term, bulk);
	time_us *= 1 + bystanders * Max(model->drag[branch], 0);
	if (branch == WALSPEED_BRANCH_LOG)
		time_us += DEFERRED_SHARE * bulk->blocks *
			(price[WALSPEED_TERM_WRITE_PAGE] + price[WALSPEED_TERM_WRITEBACK_PAGE]);
	return time_us;
}

/* Of the relations that may take either branch, those of classes first to end - 1. */
static WalspeedBulk
sum_classes(const WalspeedSkipWork *load, int first, int end)
{
	WalspeedBulk sum = {0};

	for (int size_class = first; size_class < end; size_class++)
		walspeed_bulk_add(&sum, &load->by_size[size_class]);
	return sum;
}

/* Logs one size class after another, from the smallest, and takes the cheapest point. */
uint64
walspeed_skip_threshold(const WalspeedCostModel *model, const WalspeedSkipWork *load)
{
	uint64		best = 1;
	double		best_cost = INFINITY;

	for (int cut = 0; cut < WALSPEED_SIZE_CLASSES; cut++)
	{
		uint64		threshold = UINT64CONST(1) << cut;
		WalspeedBulk logged;
		WalspeedBulk synced;
		double		total;

		if (cut > 0 && load->by_size[cut - 1].blocks == 0)
			continue;
		logged = sum_classes(load, 0, cut);
		if (threshold > load->stock_threshold && logged.blocks > load->wal_limit)
			break;
		synced = sum_classes(load, cut, WALSPEED_SIZE_CLASSES);
		walspeed_bulk_add(&synced, &load->truncated);

		total = cost(model, WALSPEED_BRANCH_LOG, &logged, load->bystanders) +
			cost(model, WALSPEED_BRANCH_SYNC, &synced, load->bystanders);
		if (total < best_cost)
		{
			best = threshold;
			best_cost = total;
		}
	}
	return best;
}

/* A binary search: one relation is logged below some size, and synced from there up. */
uint64
walspeed_skip_break_even(const WalspeedCostModel *model, const WalspeedSkipWork *empty)
{
	uint64		logged = 0;
	uint64		synced = UINT64CONST(1) << (WALSPEED_SIZE_CLASSES - 1);

	while (synced - logged > 1)
	{
		uint64		blocks = (logged + synced) / 2;
		WalspeedBulk relation = {.files = 1,.blocks = blocks,.buffered = blocks};
		WalspeedSkipWork load = *empty;

		walspeed_load_add(&load, &relation, false);
		if (blocks < walspeed_skip_threshold(model, &load))
			logged = blocks;
		else
			synced = blocks;
	}
	return synced;
}

static WalspeedBulk
scaled(const WalspeedBulk *bulk, double share)
{
	WalspeedBulk part = {bulk->files * share, bulk->blocks * share, bulk->buffered * share};

	return share < 1 ? part : *bulk;
}

/* A short sample would overprice a long run, whose writes overlap its copying. */
uint64
walspeed_skip_trial_blocks(const WalspeedSkipWork *load)
{
	uint64		blocks = sum_classes(load, 0, WALSPEED_SIZE_CLASSES).blocks;

	return Min(Max(blocks / TRIAL_FRACTION, WALSPEED_TRIAL_BLOCKS), load->wal_limit);
}

/* The most that sampling each branch from the other's relations can add. */
static double
trial_cost(const WalspeedCostModel *model, const WalspeedSkipWork *load, uint64 threshold)
{
	int			cut = pg_leftmost_one_pos64(threshold);
	WalspeedBulk logged = sum_classes(load, 0, cut);
	WalspeedBulk synced = sum_classes(load, cut, WALSPEED_SIZE_CLASSES);
	WalspeedBulk to_log = scaled(&synced, (double) walspeed_skip_trial_blocks(load) / Max(synced.blocks, 1));
	WalspeedBulk to_sync = scaled(&logged, (double) WALSPEED_TRIAL_FILES / Max(logged.files, 1));

	return cost(model, WALSPEED_BRANCH_LOG, &to_log, load->bystanders) +
		cost(model, WALSPEED_BRANCH_SYNC, &to_sync, load->bystanders);
}

bool
walspeed_skip_claim_trial(WalspeedCostModel *model, const WalspeedSkipWork *load, uint64 threshold)
{
	WalspeedBulk all = sum_classes(load, 0, WALSPEED_SIZE_CLASSES);
	uint64		files = Min(all.files, WALSPEED_TRIAL_FILES);
	uint64		blocks = Min(all.blocks, walspeed_skip_trial_blocks(load));

	if (blocks == 0)
		return false;
	if (files < TRIAL_GROWTH * model->tried.files && blocks < TRIAL_GROWTH * model->tried.blocks &&
		model->credit_us < trial_cost(model, load, threshold))
		return false;

	model->tried.files = Max(model->tried.files, files);
	model->tried.blocks = Max(model->tried.blocks, blocks);
	model->credit_us = 0;
	return true;
}

/* Corrects the prices of one phase's terms by its timing, as the top of this file describes. */
static void
learn_step(WalspeedCostModel *model, WalspeedSkipPhase step, const WalspeedBulk *bulk, double time_us)
{
	double		predicted_us = walspeed_skip_predict(model, step, bulk);
	double		share[WALSPEED_NUM_TERMS] = {0};
	double		variance = TIMING_NOISE;
	double		limit;
	double		error;

	if (predicted_us <= 0 || time_us <= 0)
		return;
	for (int term = 0; term < WALSPEED_NUM_TERMS; term++)
	{
		if (terms[term].step == step)
			share[term] = model->price_us[term] * quantity(term, bulk) / predicted_us;
		variance += model->doubt[term] * share[term] * share[term];
	}
	limit = MAX_SURPRISE * sqrt(variance);
	error = clamp(log(time_us / predicted_us), -limit, limit);

	for (int term = 0; term < WALSPEED_NUM_TERMS; term++)
	{
		/* Capped, so that the prediction never goes past the timing. */
		double		gain = Min(model->doubt[term] * share[term] / variance, 1);

		model->price_us[term] = clamp(model->price_us[term] * exp(gain * error), MIN_PRICE_US, MAX_PRICE_US);
		model->doubt[term] = Min(model->doubt[term] * (1 - gain * share[term]) + PRICE_DRIFT * share[term],
								 GUESS_DOUBT);
	}
}

void
walspeed_skip_learn(WalspeedCostModel *model, const WalspeedOutcome *outcome)
{
	double		branch_us[WALSPEED_NUM_BRANCHES] = {0};

	for (int step = 0; step < WALSPEED_NUM_PHASES; step++)
	{
		learn_step(model, step, &outcome->done[branch_of(step)], outcome->step_us[step]);
		branch_us[branch_of(step)] += outcome->step_us[step];
	}

	for (int branch = 0; branch < WALSPEED_NUM_BRANCHES; branch++)
	{
		/* What other commits would have spent waiting in that time anyway. */
		double		usual_us = outcome->bystanders * branch_us[branch];

		if (usual_us > 0 && outcome->done[branch].blocks > 0)
			model->drag[branch] += DRAG_GAIN *
				(clamp(outcome->delay_us[branch] / usual_us, -1, MAX_DRAG) - model->drag[branch]);
		if (!outcome->trial)
			model->credit_us += TRIAL_BUDGET * branch_us[branch];
	}
}
