/*-------------------------------------------------------------------------
 *
 * estimate_policy.c
 *	  The probe's figures, and how far each can be trusted. Pure arithmetic.
 *
 * The times of writes have long tails, so every figure is a median, and its
 * bounds assume nothing about their distribution. Two things are compared within
 * each round, so that load which comes and goes cancels out.
 *
 *-------------------------------------------------------------------------
 */
#include "c.h"

#include <math.h>

#include "walspeed/cli/probe/estimate_policy.h"

/* The chance that the true median lies beyond one of the bounds. */
#define RISK 0.005

/* Overlap is judged with four writes in flight, which a few clients reach. */
#define JUDGED_DEPTH 2

/* At a limit, twice as many writes in flight take twice as long. This is near enough. */
#define LIMIT_SLOWDOWN 1.6

typedef struct Series
{
	int			count;
	double		samples[WALSPEED_PROBE_ROUNDS];
} Series;

static int
compare_samples(const void *a, const void *b)
{
	double		x = *(const double *) a;
	double		y = *(const double *) b;

	return (x > y) - (x < y);
}

/*
 * Each sample falls below the true median as often as a coin shows heads. This
 * finds how many fall below it in all but RISK of cases, so that the last of
 * those is a lower bound.
 */
static int
surely_below(int count)
{
	double		exactly = ldexp(1, -count);
	double		at_most = exactly;
	int			below = 0;

	while (at_most <= RISK)
	{
		exactly *= (double) (count - below) / (below + 1);
		at_most += exactly;
		below++;
	}
	return below;
}

WalspeedEstimate
walspeed_estimate(double *samples, int count)
{
	WalspeedEstimate estimate = {.samples = count};
	int			rank = surely_below(count);

	Assert((rank > 0) == walspeed_estimate_is_bounded(estimate));
	if (count == 0)
		return estimate;
	qsort(samples, count, sizeof(double), compare_samples);
	estimate.least = samples[0];
	estimate.median = (samples[(count - 1) / 2] + samples[count / 2]) / 2;
	if (rank > 0)
	{
		estimate.low = samples[rank - 1];
		estimate.high = samples[count - rank];
	}
	return estimate;
}

static void
add(Series *series, double sample)
{
	series->samples[series->count++] = sample;
}

/* A time or a rate of 0 was not measured. */
static void
add_ratio(Series *series, int64 value, int64 base)
{
	if (value > 0 && base > 0)
		add(series, (double) value / base);
}

static WalspeedEstimate
estimate_of(Series *series)
{
	return walspeed_estimate(series->samples, series->count);
}

/*
 * If a device completes requests at a fixed rate, each takes a time in proportion
 * to the number in flight. This is how much of that slowdown the round showed.
 *
 * Other programs' requests must be counted. Behind thirty of theirs, three more
 * of ours slow a capped volume by only a tenth. Our writes then seem to overlap
 * well, but all that they gain is taken from those programs.
 */
static double
queueing_percent(const WalspeedRound *round)
{
	double		slowdown = (double) round->depth_ns[JUDGED_DEPTH] / round->depth_ns[0];
	double		at_fixed_rate = (round->others + (1 << JUDGED_DEPTH)) / (round->others + 1);

	return 100 * Min(Max((slowdown - 1) / (at_fixed_rate - 1), 0), 1);
}

WalspeedEstimates
walspeed_estimate_all(const WalspeedFindings *findings)
{
	int			ours = walspeed_method_index(findings, findings->overlap_method);
	int			stocks = walspeed_method_index(findings, WALSPEED_STOCK_METHOD);
	Series		method_ns[WALSPEED_PROBE_METHODS] = {0};
	Series		depth_ns[WALSPEED_PROBE_DEPTHS] = {0};
	Series		depth_rate[WALSPEED_PROBE_DEPTHS] = {0};
	Series		others = {0};
	Series		against_stock = {0};
	Series		queueing = {0};
	Series		last_doubling = {0};
	WalspeedEstimates result = {0};

	for (int number = 0; number < WALSPEED_PROBE_ROUNDS; number++)
	{
		const WalspeedRound *round = &findings->rounds[number];

		for (int i = 0; i < WALSPEED_PROBE_METHODS; i++)
			add_ratio(&method_ns[i], round->method_ns[i], 1);
		for (int i = 0; i < WALSPEED_PROBE_DEPTHS; i++)
		{
			add_ratio(&depth_ns[i], round->depth_ns[i], 1);
			add_ratio(&depth_rate[i], round->depth_rate[i], 1);
		}
		add_ratio(&against_stock, round->method_ns[ours], round->method_ns[stocks]);
		add_ratio(&last_doubling, round->depth_ns[WALSPEED_PROBE_DEPTHS - 1], round->depth_ns[WALSPEED_PROBE_DEPTHS - 2]);
		if (round->depth_ns[0] > 0 && round->depth_ns[JUDGED_DEPTH] > 0)
		{
			add(&queueing, queueing_percent(round));
			add(&others, round->others);
		}
	}

	for (int i = 0; i < WALSPEED_PROBE_METHODS; i++)
		result.method_ns[i] = estimate_of(&method_ns[i]);
	for (int i = 0; i < WALSPEED_PROBE_DEPTHS; i++)
	{
		result.depth_ns[i] = estimate_of(&depth_ns[i]);
		result.depth_rate[i] = estimate_of(&depth_rate[i]);
	}
	result.others = estimate_of(&others);
	result.latency_ns = result.method_ns[ours];
	result.against_stock = estimate_of(&against_stock);
	result.queueing_percent = estimate_of(&queueing);
	if (estimate_of(&last_doubling).low > LIMIT_SLOWDOWN)
		result.limit_rate = result.depth_rate[WALSPEED_PROBE_DEPTHS - 1].median;
	return result;
}
