/*-------------------------------------------------------------------------
 *
 * census.h
 *	  An upper bound on the blocks that each relation fork has in the buffer pool.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_CENSUS_H
#define WALSPEED_CENSUS_H

#include "port/atomics.h"
#include "storage/block.h"
#include "storage/relfilelocator.h"

/* A handle on the cells, which may be in shared memory. */
typedef struct WalspeedCensus
{
	pg_atomic_uint64 *cells;
	uint32		width;			/* cells in a stripe; a power of two */
} WalspeedCensus;

/* What one relation has in the pool, at most. */
typedef struct WalspeedResidence
{
	BlockNumber end[MAX_FORKNUM + 1];	/* all of the fork's buffers are below */
	uint64		buffers;		/* of all forks */
} WalspeedResidence;

/* For the postmaster, before any buffer is in use. The memory must outlast the handle. */
extern Size walspeed_census_size(int nbuffers);
extern void walspeed_census_init(WalspeedCensus *census, void *memory, int nbuffers);

/*
 * These take no lock and cannot fail, so any process may call them under a
 * mapping lock. Each removal must follow its block's addition, or the count could
 * reach zero early and hide the other buffers of the cell.
 */
extern void walspeed_census_add(const WalspeedCensus *census, RelFileLocator locator,
								ForkNumber fork, BlockNumber block);
extern void walspeed_census_remove(const WalspeedCensus *census, RelFileLocator locator,
								   ForkNumber fork, BlockNumber block);

/*
 * The result covers every block whose addition happened before the call. There is
 * no barrier here: a lock of the caller's must order those additions before it.
 */
extern WalspeedResidence walspeed_census_read(const WalspeedCensus *census, RelFileLocator locator);

#endif							/* WALSPEED_CENSUS_H */
