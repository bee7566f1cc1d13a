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
 *
 * A filter cannot tell a stall from a device that has changed, so timings also
 * vote. One that is near the prediction adds to the "support" of the prices that
 * it bears out. One that is far from it takes support away, and hardly moves
 * them. Only prices that have no support left are replaced.
 *
 * A branch that is never taken would never be measured. A trial therefore adds a
 * bounded sample of it to a commit. Routine trials keep to a small share of the
 * time. That cannot be the only rule, since the dearer a branch wrongly seems,
 * the later it would be tried again. So while its prices are in question, trials
 * also come from a reserve, which is counted in loads and not in time.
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

/* A timing dissents if it is this many times longer or shorter than predicted. */
#define DISSENT_FACTOR 2.0

/* Unless it replaces the prices, it then counts as only this far from them. */
#define NUDGE_FACTOR 1.3

/* A timing votes on the terms that make up at least this much of its prediction. */
#define VOTING_SHARE 0.25

/* Prices with this much support are settled. More would delay following a change. */
#define FULL_SUPPORT 2

#define MIN_PRICE_US 0.001
#define MAX_PRICE_US 1e7

/* The most that a commit can say of the drag, and how far it moves the estimate. */
#define MAX_DRAG 20.0
#define DRAG_GAIN 0.5

/*
 * A logged page has still to be written and synced. The checkpointer does that
 * later, and perhaps never, so only a part of it is charged.
 */
#define DEFERRED_SHARE 0.25

/* Of the time that commits spend on new relations, this much may go to routine trials. */
#define TRIAL_BUDGET 0.02

/* The reserve holds this many trials, and regains one in this many loads. */
#define TRIAL_RESERVE 6
#define RESERVE_LOADS 25

/*
 * A spell of bad timings agrees with itself. So new prices come into question
 * again at this age in loads, and then whenever they have grown this many times
 * older than at their last trial.
 */
#define FIRST_REVIEW 8
#define REVIEW_BACKOFF 4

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

static double
median_of_three(double a, double b, double c)
{
	return clamp(a, Min(b, c), Max(b, c));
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
	model->recent_drag[WALSPEED_BRANCH_LOG][0] = model->recent_drag[WALSPEED_BRANCH_LOG][1] = 1;

	model->reserve = TRIAL_RESERVE;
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

/* The term that adds most to this branch's time for these relations. */
static WalspeedTerm
leading_term(const WalspeedCostModel *model, WalspeedBranch branch, const WalspeedBulk *bulk)
{
	WalspeedTerm leader = 0;
	double		most_us = -1;

	for (int term = 0; term < WALSPEED_NUM_TERMS; term++)
	{
		double		time_us = model->price_us[term] * quantity(term, bulk);

		if (branch_of(terms[term].step) == branch && time_us > most_us)
		{
			leader = term;
			most_us = time_us;
		}
	}
	return leader;
}

static void
restart_reviews(WalspeedCostModel *model)
{
	model->age = 0;
	model->review_age = FIRST_REVIEW;
}

bool
walspeed_skip_claim_trial(WalspeedCostModel *model, const WalspeedSkipWork *load, uint64 threshold)
{
	int			cut = pg_leftmost_one_pos64(threshold);
	uint64		most_blocks = walspeed_skip_trial_blocks(load);
	WalspeedBulk all = sum_classes(load, 0, WALSPEED_SIZE_CLASSES);
	uint64		files = Min(all.files, WALSPEED_TRIAL_FILES);
	uint64		blocks = Min(all.blocks, most_blocks);
	WalspeedBulk planned[WALSPEED_NUM_BRANCHES];
	WalspeedBulk sample[WALSPEED_NUM_BRANCHES];
	double		planned_us = 0;
	double		trial_us = 0;
	bool		in_question;

	if (blocks == 0)
		return false;

	/* Each branch's sample comes from the relations of the other. */
	planned[WALSPEED_BRANCH_LOG] = sum_classes(load, 0, cut);
	planned[WALSPEED_BRANCH_SYNC] = sum_classes(load, cut, WALSPEED_SIZE_CLASSES);
	sample[WALSPEED_BRANCH_LOG] = scaled(&planned[WALSPEED_BRANCH_SYNC],
										 (double) most_blocks / Max(planned[WALSPEED_BRANCH_SYNC].blocks, 1));
	sample[WALSPEED_BRANCH_SYNC] = scaled(&planned[WALSPEED_BRANCH_LOG],
										  (double) WALSPEED_TRIAL_FILES / Max(planned[WALSPEED_BRANCH_LOG].files, 1));

	in_question = ++model->age >= model->review_age;
	for (int branch = 0; branch < WALSPEED_NUM_BRANCHES; branch++)
	{
		trial_us += cost(model, branch, &sample[branch], load->bystanders);
		if (sample[branch].blocks > 0 && model->support[leading_term(model, branch, &sample[branch])] < FULL_SUPPORT)
			in_question = true;
	}
	for (int step = 0; step < WALSPEED_NUM_PHASES; step++)
		planned_us += walspeed_skip_predict(model, step, &planned[branch_of(step)]);
	model->credit += Min(TRIAL_BUDGET * planned_us / trial_us, 1);
	model->reserve = Min(model->reserve + 1.0 / RESERVE_LOADS, TRIAL_RESERVE);

	/* This can happen only a few times in a server's life, so it is free. */
	if (files >= TRIAL_GROWTH * model->tried.files || blocks >= TRIAL_GROWTH * model->tried.blocks)
		restart_reviews(model);
	else if (model->credit >= 1)
		model->credit -= 1;
	else if (in_question && model->reserve >= 1)
		model->reserve -= 1;
	else
		return false;

	model->tried.files = Max(model->tried.files, files);
	model->tried.blocks = Max(model->tried.blocks, blocks);
	model->review_age = Max(REVIEW_BACKOFF * model->age, FIRST_REVIEW);
	return true;
}

/* The support of the term that has the largest of these shares. */
static int
leading_support(const WalspeedCostModel *model, const double *share)
{
	int			leader = 0;

	for (int term = 1; term < WALSPEED_NUM_TERMS; term++)
		if (share[term] > share[leader])
			leader = term;
	return model->support[leader];
}

/*
 * Makes a prediction "ratio" times as large. The prices all move in proportion,
 * so that if this timing proves wrong, the next replacement undoes it. But a
 * minor term that other loads have borne out keeps its price, if it can.
 */
static void
replace_prices(WalspeedCostModel *model, const double *share, double ratio)
{
	bool		keep[WALSPEED_NUM_TERMS];
	double		kept = 0;

	for (int term = 0; term < WALSPEED_NUM_TERMS; term++)
	{
		keep[term] = share[term] < Min(VOTING_SHARE, ratio * VOTING_SHARE) && model->support[term] == FULL_SUPPORT;
		kept += keep[term] ? share[term] : 0;
	}
	for (int term = 0; term < WALSPEED_NUM_TERMS; term++)
	{
		if (share[term] == 0 || keep[term])
			continue;
		model->price_us[term] = clamp(model->price_us[term] * (ratio - kept) / (1 - kept), MIN_PRICE_US, MAX_PRICE_US);
		model->doubt[term] = GUESS_DOUBT;
		model->support[term] = share[term] >= VOTING_SHARE;
	}
}

/* One step of the filter. No price moves by more than "most_gain" of the ratio's logarithm. */
static void
correct_prices(WalspeedCostModel *model, const double *share, double ratio, double most_gain)
{
	double		variance = TIMING_NOISE;

	for (int term = 0; term < WALSPEED_NUM_TERMS; term++)
		variance += model->doubt[term] * share[term] * share[term];
	for (int term = 0; term < WALSPEED_NUM_TERMS; term++)
	{
		double		gain = Min(model->doubt[term] * share[term] / variance, most_gain);

		model->price_us[term] = clamp(model->price_us[term] * pow(ratio, gain), MIN_PRICE_US, MAX_PRICE_US);
		model->doubt[term] = Min(model->doubt[term] * (1 - gain * share[term]) + PRICE_DRIFT * share[term],
								 GUESS_DOUBT);
	}
}

/*
 * Learns from one phase's timing, as the top of this file describes. If that
 * replaces its prices, returns the microseconds by which the prediction was out.
 */
static double
learn_step(WalspeedCostModel *model, WalspeedSkipPhase step, const WalspeedBulk *bulk, double time_us)
{
	double		predicted_us = walspeed_skip_predict(model, step, bulk);
	double		share[WALSPEED_NUM_TERMS] = {0};
	double		ratio;
	int			support;
	bool		dissents;

	if (predicted_us <= 0 || time_us <= 0)
		return 0;
	for (int term = 0; term < WALSPEED_NUM_TERMS; term++)
		if (terms[term].step == step)
			share[term] = model->price_us[term] * quantity(term, bulk) / predicted_us;
	ratio = time_us / predicted_us;
	dissents = ratio > DISSENT_FACTOR || ratio < 1 / DISSENT_FACTOR;
	support = leading_support(model, share);

	/* A stall only adds time, so a short timing needs one vote less. */
	if (dissents && support <= (ratio < 1 ? 1 : 0))
	{
		replace_prices(model, share, ratio);
		return fabs(time_us - predicted_us);
	}

	/* The timing weighs no more than each of those that support the prices. */
	correct_prices(model, share, dissents ? clamp(ratio, 1 / NUDGE_FACTOR, NUDGE_FACTOR) : ratio, 1.0 / (1 + support));
	for (int term = 0; term < WALSPEED_NUM_TERMS; term++)
		if (share[term] >= VOTING_SHARE)
			model->support[term] = clamp(model->support[term] + (dissents ? -1 : 1), 0, FULL_SUPPORT);
	return 0;
}

/* Follows the median of the last three measurements, which no single one can move far. */
static void
learn_drag(WalspeedCostModel *model, WalspeedBranch branch, double measured)
{
	double	   *recent = model->recent_drag[branch];
	double		median = median_of_three(measured, recent[0], recent[1]);

	recent[1] = recent[0];
	recent[0] = measured;
	if (1 + median > DISSENT_FACTOR * (1 + Max(model->drag[branch], 0)))
		restart_reviews(model);
	model->drag[branch] += DRAG_GAIN * (median - model->drag[branch]);
}

void
walspeed_skip_learn(WalspeedCostModel *model, const WalspeedOutcome *outcome)
{
	double		branch_us[WALSPEED_NUM_BRANCHES] = {0};
	double		replaced_us[WALSPEED_NUM_BRANCHES] = {0};

	for (int step = 0; step < WALSPEED_NUM_PHASES; step++)
	{
		WalspeedBranch branch = branch_of(step);

		replaced_us[branch] += learn_step(model, step, &outcome->done[branch], outcome->step_us[step]);
		branch_us[branch] += outcome->step_us[step];
	}

	for (int branch = 0; branch < WALSPEED_NUM_BRANCHES; branch++)
	{
		/* What other commits would have spent waiting in that time anyway. */
		double		usual_us = outcome->bystanders * branch_us[branch];

		if (usual_us > 0 && outcome->done[branch].blocks > 0)
			learn_drag(model, branch, clamp(outcome->delay_us[branch] / usual_us, -1, MAX_DRAG));

		/*
		 * What has changed one branch's time this much may have changed the
		 * other's too, or may soon pass.
		 */
		if (replaced_us[branch] > branch_us[branch] / DISSENT_FACTOR)
			restart_reviews(model);
	}
}
