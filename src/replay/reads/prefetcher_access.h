/*-------------------------------------------------------------------------
 *
 * prefetcher_access.h
 *	  Feeds pg_stat_recovery_prefetch.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_PREFETCHER_ACCESS_H
#define WALSPEED_REPLAY_PREFETCHER_ACCESS_H

/* Additions to the counters of pg_stat_recovery_prefetch, and its gauges. */
typedef struct WalspeedPrefetchStats
{
	uint64		prefetch;
	uint64		hit;
	uint64		skip_init;
	uint64		skip_new;
	uint64		skip_fpw;
	uint64		skip_rep;
	int			wal_distance;
	int			block_distance;
	int			io_depth;
} WalspeedPrefetchStats;

extern void walspeed_prefetch_stats_add(const WalspeedPrefetchStats *stats);

#endif							/* WALSPEED_REPLAY_PREFETCHER_ACCESS_H */
