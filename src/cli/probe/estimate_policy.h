/*-------------------------------------------------------------------------
 *
 * estimate_policy.h
 *	  The probe's figures, and how far each can be trusted.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_PROBE_ESTIMATE_POLICY_H
#define WALSPEED_PROBE_ESTIMATE_POLICY_H

#include "walspeed/cli/probe/findings.h"

/* Fewer samples than this set no bounds on their median. */
#define WALSPEED_MIN_SAMPLES 8

/* A figure is 0 if there are too few samples for it. */
typedef struct WalspeedEstimate
{
	int			samples;
	double		least;
	double		median;
	double		low;			/* these bound the true median, with a */
	double		high;			/* confidence of 99% */
} WalspeedEstimate;

typedef struct WalspeedEstimates
{
	WalspeedEstimate method_ns[WALSPEED_PROBE_METHODS];
	WalspeedEstimate depth_ns[WALSPEED_PROBE_DEPTHS];
	WalspeedEstimate depth_rate[WALSPEED_PROBE_DEPTHS];
	WalspeedEstimate others;

	/* A lone write by the method that is timed at each depth. */
	WalspeedEstimate latency_ns;

	/* The same, as a multiple of one by stock's method. */
	WalspeedEstimate against_stock;

	/*
	 * With four writes in flight, this is 0 if they take no longer than one
	 * alone, and 100 if the device completes no more requests than before.
	 */
	WalspeedEstimate queueing_percent;

	/* The rate that more writes in flight do not raise, or 0 if none showed. */
	int64		limit_rate;
} WalspeedEstimates;

static inline bool
walspeed_estimate_is_bounded(WalspeedEstimate estimate)
{
	return estimate.samples >= WALSPEED_MIN_SAMPLES;
}

/* Sorts the samples. */
extern WalspeedEstimate walspeed_estimate(double *samples, int count);

/* Rounds may be missing or unfinished. */
extern WalspeedEstimates walspeed_estimate_all(const WalspeedFindings *findings);

#endif							/* WALSPEED_PROBE_ESTIMATE_POLICY_H */
