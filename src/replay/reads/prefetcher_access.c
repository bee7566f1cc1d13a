/*-------------------------------------------------------------------------
 *
 * prefetcher_access.c
 *	  Feeds pg_stat_recovery_prefetch.
 *
 * This file is included at the end of xlogprefetcher.c, not compiled on its own.
 *
 *-------------------------------------------------------------------------
 */
#include "walspeed/replay/reads/prefetcher_access.h"

/*
 * reads.c calls this at each report, in the startup process. Adding, instead
 * of storing totals, lets the view be reset.
 */
void
walspeed_prefetch_stats_add(const WalspeedPrefetchStats *stats)
{
	pg_atomic_fetch_add_u64(&SharedStats->prefetch, stats->prefetch);
	pg_atomic_fetch_add_u64(&SharedStats->hit, stats->hit);
	pg_atomic_fetch_add_u64(&SharedStats->skip_init, stats->skip_init);
	pg_atomic_fetch_add_u64(&SharedStats->skip_new, stats->skip_new);
	pg_atomic_fetch_add_u64(&SharedStats->skip_fpw, stats->skip_fpw);
	pg_atomic_fetch_add_u64(&SharedStats->skip_rep, stats->skip_rep);
	SharedStats->wal_distance = stats->wal_distance;
	SharedStats->block_distance = stats->block_distance;
	SharedStats->io_depth = stats->io_depth;
}
