/*-------------------------------------------------------------------------
 *
 * depth_policy.c
 *	  Chooses how many reads replay keeps ahead of redo.
 *
 * The depth doubles while redo waits for pages and doubling helps, and decays
 * while redo does not wait. Pages that the kernel has cached thus get no hints,
 * and a saturated device, which queries share, gets no longer queue.
 *
 *-------------------------------------------------------------------------
 */
#include "c.h"

#include "walspeed/replay/reads/depth_policy.h"

#define FIRST_DEPTH 32

/* Redo may wait for this share of its time before the depth rises. */
#define TOLERATED_STALL 0.02

/* A doubling is kept only if pages then come this much faster. */
#define WORTHWHILE_GAIN 1.05

/* After a step back, this many samples pass before the next doubling. */
#define REST_SAMPLES 4

/* Less evidence than this could be one slow read, not pages that were dropped. */
#define LOST_MIN_STALLS 4
#define LOST_LEAD_SAMPLES 2

/*
 * Brings the depth within bounds, which a reload may have moved. "most" wins
 * over "least".
 */
void
walspeed_depth_clamp(WalspeedDepthPolicy *policy, int least, int most)
{
	policy->depth = Min(Max(policy->depth, least), most);
}

/*
 * Is redo asleep for page after page, although those were asked for several
 * samples ago? Then the kernel has dropped them again. At the pace of single
 * reads the next ones would wait as long, and be dropped in their turn.
 */
bool
walspeed_depth_reads_are_lost(const WalspeedDepthPolicy *policy, const WalspeedDepthSample *sample)
{
	return sample->stall_ns > sample->busy_ns / 2 &&
		sample->stalls >= Max(sample->reads / 4, LOST_MIN_STALLS) &&
		policy->depth > sample->reads * LOST_LEAD_SAMPLES;
}

/*
 * depth.c calls this once for each sample. It sets policy->depth for the
 * next.
 */
void
walspeed_depth_update(WalspeedDepthPolicy *policy, const WalspeedDepthSample *sample,
					  int least, int most)
{
	double		rate = (double) sample->reads / Max(sample->busy_ns, 1);
	int			before = policy->depth_before;

	policy->depth_before = 0;
	if (sample->stall_ns <= sample->busy_ns * TOLERATED_STALL)
		policy->depth -= Max(policy->depth / 8, 1);
	else if (policy->depth == 0)
		policy->depth = FIRST_DEPTH;
	else if (walspeed_depth_reads_are_lost(policy, sample))
	{
		policy->depth /= 2;
		policy->rest = REST_SAMPLES;
	}
	else if (!sample->limited)
	{
		/* The supply of WAL was the limit, which says nothing about depth. */
	}
	else if (before > 0 && rate < policy->rate_before * WORTHWHILE_GAIN)
	{
		/* Go back a little further, or lucky samples would ratchet it up. */
		policy->depth = before - before / 8;
		policy->rest = REST_SAMPLES;
	}
	else if (policy->rest > 0)
		policy->rest--;
	else if (policy->depth < most)
	{
		policy->depth_before = policy->depth;
		policy->rate_before = rate;
		policy->depth *= 2;
	}
	walspeed_depth_clamp(policy, least, most);
}
