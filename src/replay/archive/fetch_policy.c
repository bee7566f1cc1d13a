/*-------------------------------------------------------------------------
 *
 * fetch_policy.c
 *	  How far to fetch ahead, and when a failed call can be believed.
 *
 * The depth is the number of fetches under way. It doubles while consecutive
 * segments are restored. When a fetch fails although the archive had its file,
 * the archive may be limiting its callers, so the depth is halved and climbs
 * back slowly.
 *
 * These are pure functions, which fetch.c and fetch_doubt.c call.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "portability/instr_time.h"
#include "walspeed/replay/archive/fetch_policy.h"

/*
 * How many segments must be restored before a depth that has failed is tried
 * again. Each failure doubles it.
 */
#define MIN_PROBATION 8
#define MAX_PROBATION 128

/* Redo of one segment can grow the relations by many times its size. */
#define RESERVED_SEGMENTS 32

/* Time for a rate limit to refill, and for a killed fetch's lock on its file to go. */
#define SETTLE_NS NS_PER_S
#define SETTLE_CUT_OFF_NS (3 * NS_PER_S)

/*
 * A failure this long after the last fetch is no fault of ours. Every wait needs such an
 * end, since the witness may have left the archive for good.
 */
#define MEMORY_NS (600 * NS_PER_S)

/* The same, where an archive that is down must not stop the server. */
#define SHORT_MEMORY_NS (15 * NS_PER_S)

/* How long a fetch that cannot be ended may hold up a promotion. pg_ctl waits for twice that. */
#define PROMOTION_LIMIT_NS (30 * NS_PER_S)

#define MIN_PAUSE_NS (125 * NS_PER_MS)
#define MAX_PAUSE_DOUBLINGS 8

/* An archive that has been refusing may serve one call by chance, and not the next. */
#define ROUNDS_AFTER_REFUSAL 3
#define ROUND_PAUSE_NS (500 * NS_PER_MS)

/*
 * The ceiling rises by one for each round of fetches that succeeds. Only the step
 * back to the depth that failed is slow, and a round at that depth lifts it all.
 */
static void
raise_ceiling(WalspeedFetchDepth *depth)
{
	int			needed = depth->ceiling + 1 == depth->failed_at ? depth->probation : 2 * depth->ceiling;

	if (++depth->restored <= needed)
		return;
	depth->restored = 0;
	if (depth->ceiling++ == depth->failed_at)
	{
		depth->earned = Min(depth->earned, depth->ceiling);
		depth->failed_at = depth->probation = 0;
	}
}

/* It takes two in a row to earn any, so a standby that has caught up makes no extra calls. */
int
walspeed_fetch_depth_next(WalspeedFetchDepth *depth, int setting)
{
	int			wanted;

	if (depth->failed_at > 0)
		raise_ceiling(depth);
	wanted = Min(depth->earned, setting);
	if (depth->failed_at > 0)
		wanted = Min(wanted, depth->ceiling);
	depth->earned = Max(2 * wanted, 2);
	return wanted;
}

void
walspeed_fetch_depth_restart(WalspeedFetchDepth *depth)
{
	depth->earned = 0;
}

void
walspeed_fetch_depth_back_off(WalspeedFetchDepth *depth, int under_way)
{
	depth->failed_at = under_way;
	depth->ceiling = under_way / 2;
	depth->probation = Min(Max(2 * depth->probation, MIN_PROBATION), MAX_PROBATION);
	depth->restored = 0;
}

int
walspeed_fetch_room(uint64 free_bytes, int segment_size)
{
	uint64		segments = Min(free_bytes / segment_size, PG_INT32_MAX);

	return segments > RESERVED_SEGMENTS ? segments - RESERVED_SEGMENTS : 0;
}

int64
walspeed_miss_unsettled_ns(const WalspeedMiss *miss)
{
	int64		settle_ns = miss->cut_off || !miss->has_witness ? SETTLE_CUT_OFF_NS : SETTLE_NS;

	return Max(settle_ns - miss->quiet_ns, 0);
}

/*
 * A failure is believed if the archive has had time to settle, and has served the
 * witness between two failures of the call.
 */
WalspeedMissStep
walspeed_miss_step(const WalspeedMiss *miss)
{
	if (walspeed_miss_unsettled_ns(miss) > 0)
		return WALSPEED_MISS_RETRY;
	if (!miss->has_witness || miss->served >= (miss->refused > 0 ? ROUNDS_AFTER_REFUSAL : 1))
		return WALSPEED_MISS_BELIEVE;
	return WALSPEED_MISS_ASK_WITNESS;
}

int64
walspeed_miss_pause_ns(const WalspeedMiss *miss)
{
	int64		unsettled_ns = walspeed_miss_unsettled_ns(miss);

	if (unsettled_ns > 0)
		return Min(MIN_PAUSE_NS << Min(2 * miss->retries, MAX_PAUSE_DOUBLINGS), unsettled_ns);
	if (miss->served > 0)
		return miss->refused > 0 ? ROUND_PAUSE_NS : 0;
	return MIN_PAUSE_NS << Min(miss->refused, MAX_PAUSE_DOUBLINGS);
}

int64
walspeed_miss_patience_ns(WalspeedWaiter waiter, int64 fetch_ns, int64 survivor_ns, int64 request_ns)
{
	switch (waiter)
	{
		case WALSPEED_WAITER_RESTORE:
			return MEMORY_NS - fetch_ns;
		case WALSPEED_WAITER_POLLING:
			return SHORT_MEMORY_NS - fetch_ns;
		case WALSPEED_WAITER_PROMOTING:
			return Min(SHORT_MEMORY_NS - survivor_ns, PROMOTION_LIMIT_NS - Min(fetch_ns, request_ns));
		case WALSPEED_WAITER_OTHER:
			return Min(SHORT_MEMORY_NS - survivor_ns, MEMORY_NS - fetch_ns);
	}
	pg_unreachable();
}
