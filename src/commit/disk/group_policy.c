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
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "walspeed/commit/disk/group_policy.h"

int			K[12];

/* Each sample moves an average by this fraction. */
#define SMOOTHING 16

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

void
walspeed_model_observe(WalspeedDeviceModel *model, int64 elapsed_ns, bool overlapped)
{
	if (overlapped)
		model->overlapped_ns = smooth(model->overlapped_ns, elapsed_ns);
	else
	{
		model->alone_ns = smooth(model->alone_ns, elapsed_ns);

		/* A bad verdict fades, or overlap would never be tried again. */
		if (!walspeed_model_overlap_pays(model))
			model->overlapped_ns -= model->overlapped_ns / 1024;
	}
}

/* It does not where writes queue behind each other, or cost more CPU than time. */
bool
walspeed_model_overlap_pays(const WalspeedDeviceModel *model)
{
	return model->alone_ns > K[0] * 1000 && model->overlapped_ns * 100 < model->alone_ns * K[1];
}

/*
 * Notes how long a client was away between two commits, and predicts whether
 * it will be back soon enough after this one to be worth waiting for. Clients
 * that arrive at random seldom qualify.
 */
bool
walspeed_client_is_prompt(uint8 *history, int64 away_ns, int64 latency_ns)
{
	*history = *history << 1 | (away_ns * 100 < latency_ns * K[2]);
	return pg_popcount32(*history) >= K[3];
}

/*
 * How much longer to wait for returning clients; 0 for not at all.
 *
 * A wait of D costs each waiting client D, and saves each returning one the
 * latency less D. It stops where those balance, counted from the last arrival
 * or release, and after one latency in all.
 */
int64
walspeed_group_patience_ns(WalspeedLoad load, int64 latency_ns,
						   int64 since_start_ns, int64 since_news_ns)
{
	int64		balance_ns = latency_ns * load.returning / (load.waiting + load.returning);

	if (load.waiting * 100 >= K[8] * (load.waiting + load.returning + load.writing)) return 0;
	return Max(0, Min(balance_ns * K[4] / 100 - since_news_ns, latency_ns * K[5] / 100 - since_start_ns));
}

/* Is the group worth a write of its own, if padding keeps that from delaying others? */
bool
walspeed_group_may_go_early(WalspeedLoad load)
{
	return load.waiting * K[6] >= load.waiting + load.writing + load.returning;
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
