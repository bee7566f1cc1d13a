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
 * Whether either pays is for the tuner to measure; this file only applies them to
 * one group. schedule.c calls these under its spinlock. A wrong answer costs time,
 * and never durability.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "walspeed/commit/disk/group_policy.h"
#include "walspeed/os/clock.h"

/* Each sample moves an average by this fraction. */
#define SMOOTHING 16

/* The least processor time for a transaction, its client included. */
#define COMMIT_CPU_NS (100 * NS_PER_US)

/* What one more write in a round costs beside its latency: system calls, and waking its writer. */
#define WRITE_OVERHEAD_NS (150 * NS_PER_US)

/* A shorter pause between arrivals is only the scheduler's doing. */
#define MIN_GAP_NS (100 * NS_PER_US)

/* A prompt client came back in time after this many of its last eight commits. */
#define PROMPT_RETURNS 6

/*
 * Clients that keep coming back are split into no more groups than this. Under
 * stock they form two, so that is at most twice its writes for each commit.
 */
#define MAX_GROUPS 4

/*
 * Other groups start at most this many writes in the time of ten, but for a burst.
 * Stock starts ten. Each one more saves less waiting than the one before, and
 * costs as many IOPS.
 */
#define WRITES_IN_TEN 23
#define BURST_WRITES 10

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

static int
clients(WalspeedCommitters committers)
{
	return committers.waiting + committers.writing + committers.returning + committers.replicating;
}

/* A client that was expected is back, that long after the last release and the last return. */
void
walspeed_model_observe_return(WalspeedModel *model, int64 since_release_ns, int64 since_return_ns)
{
	if (since_release_ns <= since_return_ns)
		model->first_return_ns = smooth(model->first_return_ns, Max(since_release_ns, 0));
	else
		model->next_return_ns = smooth(model->next_return_ns, Max(since_return_ns, 0));
}

/*
 * The longest that waiting for company can pay. It saves latecomers up to one
 * write; and while clients queue for a processor, it costs nobody anything.
 *
 * The measured pace of returns will not do here. Clients that arrive at random
 * would stretch the horizon until they all seemed prompt.
 */
int64
walspeed_group_horizon_ns(const WalspeedModel *model, WalspeedCommitters committers)
{
	return model->write_ns + clients(committers) * COMMIT_CPU_NS / model->cpus;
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

/* How long a client usually waits for a standby. A stall is forgotten as soon as it is over. */
int64
walspeed_client_standby_ns(int64 usual_ns, int64 last_ns)
{
	return Min(smooth(usual_ns, last_ns), 2 * last_ns);
}

/*
 * Should clients that a standby will release in that time count as returning?
 *
 * A commit takes a write here and one there, and a little more. Without a wait
 * for that little, a third group forms, and each commit takes three writes.
 */
bool
walspeed_group_is_due(const WalspeedModel *model, int64 release_in_ns)
{
	return release_in_ns <= model->write_ns / 2;
}

/* Is there nobody left that the group should wait for? */
bool
walspeed_group_is_complete(const WalspeedModel *model, WalspeedCommitters committers)
{
	int64		round_ns = committers.standby_ns + model->first_return_ns +
		(committers.waiting + committers.returning - 1) * model->next_return_ns;

	/*
	 * As one group, the clients would each take a write and a round. As two,
	 * one at the device while the other is away, they take two writes.
	 */
	return committers.returning == 0 || (committers.waiting >= committers.returning + committers.replicating && round_ns >= model->write_ns + WRITE_OVERHEAD_NS);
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
	gap_ns = Max(gap_ns, Min(model->write_ns, MIN_GAP_NS));
	return Max(0, Min(gap_ns - since_news_ns, horizon_ns - since_start_ns));
}

/* Is the group worth a write of its own, if padding keeps that from delaying the rest? */
bool
walspeed_group_may_go_early(WalspeedCommitters committers)
{
	return committers.returning > 0 && committers.waiting * MAX_GROUPS >= clients(committers);
}

/* Must the group, with other writes in flight, keep to the pace? */
bool
walspeed_group_is_paced(WalspeedCommitters committers)
{
	/* Few clients are counted, if most are away for too long to be expected. */
	return committers.waiting < 2 || !walspeed_group_may_go_early(committers);
}

/*
 * A group starts its write now. Takes and returns the time before which no
 * group should start one beside another. Under a heavy load that also spaces
 * the writes evenly, which makes the most of them.
 */
int64
walspeed_group_pace(const WalspeedModel *model, int64 next_write_ns, int64 now_ns)
{
	int64		spacing_ns = model->write_ns * 10 / WRITES_IN_TEN;

	return Min(Max(next_write_ns, now_ns - BURST_WRITES * spacing_ns), now_ns) + spacing_ns;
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
