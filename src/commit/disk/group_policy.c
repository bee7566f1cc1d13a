/*-------------------------------------------------------------------------
 *
 * group_policy.c
 *	  When a group of commits should start its write. Pure arithmetic.
 *
 * Two writes in flight must not share a block. So a commit that just misses a
 * write waits for two: the rest of that one, and its own. There are two cures.
 * A group can pad WAL to the end of its block, which lets the next group start at
 * once. Or it can wait for the clients that are about to commit.
 *
 * schedule.c calls these under its spinlock, and "pg_walspeed probe" uses them to
 * predict. A wrong answer costs time, and never durability.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "walspeed/commit/disk/group_policy.h"
#include "walspeed/os/clock.h"
#include "walspeed/os/device.h"

/* Each sample moves an average by this fraction. */
#define SMOOTHING 16

/* Writes that take this much longer beside others are queueing, not overlapping. */
#define QUEUEING_PERCENT 175

/* Processor time for one small transaction, its client included. */
#define COMMIT_CPU_NS (100 * NS_PER_US)

/* A shorter pause between arrivals is only the scheduler's doing. */
#define MIN_GAP_NS (100 * NS_PER_US)

/* A prompt client came back in time after this many of its last eight commits. */
#define PROMPT_RETURNS 6

/* The clients are split into no more groups than this. */
#define MAX_GROUPS 8

/* Unspent credit is kept up to this, so that the limit holds over short spans too. */
#define MAX_PADDING_CREDIT (2 * XLOG_BLCKSZ)

static int64
smooth(int64 average, int64 sample)
{
	if (average == 0)
		return sample;

	/* One stall must not make commits patient for long after. */
	return average + (Min(sample, 2 * average + SMOOTHING) - average) / SMOOTHING;
}

/*
 * Does a write take about as long beside others as alone? If not, writes queue
 * behind each other, or the volume is at its limit of IOPS.
 */
static bool
device_overlaps(const WalspeedModel *model)
{
	return model->overlapped_ns * 100 < model->alone_ns * QUEUEING_PERCENT;
}

static int
clients(WalspeedCommitters committers)
{
	return committers.waiting + committers.writing + committers.returning;
}

/* The least time in which the processors could take this many clients round once. */
static int64
round_ns(const WalspeedModel *model, int count)
{
	return (int64) count * COMMIT_CPU_NS / model->cpus;
}

/* Learns from the time that one batch took to write and flush. */
void
walspeed_model_observe(WalspeedModel *model, int64 elapsed_ns, bool overlapped)
{
	if (overlapped)
		model->overlapped_ns = smooth(model->overlapped_ns, elapsed_ns);
	else
	{
		model->alone_ns = smooth(model->alone_ns, elapsed_ns);

		/* A bad verdict fades, or overlap would never be tried again. */
		if (!device_overlaps(model))
			model->overlapped_ns -= model->overlapped_ns / 1024;
	}
}

/*
 * The longest that waiting for company can pay. It saves latecomers up to one
 * write; and while clients queue for a processor, it costs nobody anything.
 */
int64
walspeed_group_horizon_ns(const WalspeedModel *model, WalspeedCommitters committers)
{
	return model->alone_ns + round_ns(model, clients(committers));
}

/*
 * Notes how long a client was away between two commits, and predicts whether
 * it will be back soon enough after this one to be worth waiting for. Clients
 * that arrive at random seldom qualify.
 */
bool
walspeed_client_is_prompt(uint8 *history, int64 away_ns, int64 horizon_ns)
{
	*history = *history << 1 | (away_ns < horizon_ns);
	return pg_popcount32(*history) >= PROMPT_RETURNS;
}

/* Is there nobody left that the group should wait for? */
bool
walspeed_group_is_complete(const WalspeedModel *model, WalspeedCommitters committers)
{
	/*
	 * Two large groups can take turns, one at the device and one at the
	 * processors.
	 */
	return committers.returning == 0 ||
		(committers.waiting >= committers.returning && round_ns(model, committers.returning) >= model->alone_ns);
}

/*
 * How much longer an incomplete group should wait; 0 for not at all.
 *
 * A wait of D costs each waiting client D, and saves each returning one the
 * horizon less D. It stops where those balance, counted from the last arrival
 * or release, and at the horizon in any case.
 */
int64
walspeed_group_patience_ns(const WalspeedModel *model, WalspeedCommitters committers,
						   int64 since_start_ns, int64 since_news_ns)
{
	int64		horizon_ns = walspeed_group_horizon_ns(model, committers);
	int64		gap_ns;

	gap_ns = horizon_ns * committers.returning / (committers.waiting + committers.returning);
	gap_ns = Max(gap_ns, Min(model->alone_ns, MIN_GAP_NS));
	return Max(0, Min(gap_ns - since_news_ns, horizon_ns - since_start_ns));
}

/* More, smaller writes pay only where time goes to the device, not to the processors. */
bool
walspeed_model_overlap_pays(const WalspeedModel *model)
{
	return model->alone_ns > WALSPEED_MIN_OVERLAP_LATENCY_NS && device_overlaps(model);
}

/* Is the group worth a write of its own, if padding keeps that from delaying others? */
bool
walspeed_group_may_go_early(WalspeedCommitters committers)
{
	return committers.waiting * MAX_GROUPS >= clients(committers);
}

/* The bytes of padding that may be written, after wal_bytes more of other WAL. */
int64
walspeed_padding_credit(int64 credit, uint64 wal_bytes)
{
	return Min(credit + (int64) (wal_bytes * WALSPEED_PADDING_PERCENT / 100), MAX_PADDING_CREDIT);
}

/* Padding is WAL too, and will be credited as such; this takes that back. */
int64
walspeed_padding_cost(uint32 padding_bytes)
{
	return padding_bytes + (padding_bytes * WALSPEED_PADDING_PERCENT + 99) / 100;
}
