/*-------------------------------------------------------------------------
 *
 * census.c
 *	  An upper bound on the blocks that each relation fork has in the buffer pool.
 *
 * A file's size is no such bound. A failed extension, or a read past the end,
 * leaves buffers beyond it, and a file can be cut short or removed under its
 * buffers. So the census never looks at files: it counts entries as they come
 * into and leave the buffer mapping table.
 *
 * A fork hashes to a cell, which holds the number of buffers counted in it and
 * a block number above all of theirs. That number falls only when the count is
 * zero. Forks that share a cell raise each other's bound, which costs look-ups
 * or a scan, and never hides a buffer.
 *
 * The cells come in several stripes, chosen by block, so that processes that
 * read one table in parallel do not all write one cache line.
 *
 * A cell is one atomic word, so that its count and bound always agree. Were they
 * apart, the last removal could reset a bound that an addition had just raised.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "port/pg_bitutils.h"
#include "walspeed/pool/census.h"

#define STRIPE_BITS 3
#define STRIPES (1 << STRIPE_BITS)

/* Four bytes a buffer, between 256 kB and 8 MB in all. */
#define BUFFERS_PER_CELL 16
#define MIN_WIDTH 4096
#define MAX_WIDTH 131072

/* The upper half is the bound, and the lower half is the count. */
#define CELL(end, count) ((uint64) (end) << 32 | (count))
#define CELL_END(cell) ((BlockNumber) ((cell) >> 32))
#define CELL_COUNT(cell) ((uint32) (cell))

static uint32
width_for(int nbuffers)
{
	return pg_prevpower2_32(Min(Max(nbuffers / BUFFERS_PER_CELL, MIN_WIDTH), MAX_WIDTH));
}

/* A relation's forks are neighbours, so that one cache line usually has them all. */
static inline pg_atomic_uint64 *
cell_at(const WalspeedCensus *census, RelFileLocator locator, ForkNumber fork, uint32 stripe)
{
	uint32		hash = murmurhash32(locator.relNumber + murmurhash32(locator.dbOid));

	return &census->cells[stripe * census->width + ((hash + fork) & (census->width - 1))];
}

/* Hashed, because parallel scans advance in step, a power of two apart. */
static inline uint32
stripe_of(BlockNumber block)
{
	return murmurhash32(block) >> (32 - STRIPE_BITS);
}

Size
walspeed_census_size(int nbuffers)
{
	return (Size) STRIPES * width_for(nbuffers) * sizeof(pg_atomic_uint64);
}

void
walspeed_census_init(WalspeedCensus *census, void *memory, int nbuffers)
{
	census->cells = memory;
	census->width = width_for(nbuffers);
	for (uint32 i = 0; i < STRIPES * census->width; i++)
		pg_atomic_init_u64(&census->cells[i], 0);
}

void
walspeed_census_add(const WalspeedCensus *census, RelFileLocator locator, ForkNumber fork,
					BlockNumber block)
{
	pg_atomic_uint64 *cell = cell_at(census, locator, fork, stripe_of(block));
	uint64		seen = pg_atomic_read_u64(cell);

	Assert(BlockNumberIsValid(block));
	while (!pg_atomic_compare_exchange_u64(cell, &seen,
										   CELL(Max(CELL_END(seen), block + 1), CELL_COUNT(seen) + 1)))
		;
}

void
walspeed_census_remove(const WalspeedCensus *census, RelFileLocator locator, ForkNumber fork,
					   BlockNumber block)
{
	pg_atomic_uint64 *cell = cell_at(census, locator, fork, stripe_of(block));
	uint64		seen = pg_atomic_read_u64(cell);

	/*
	 * The block is still counted, so no other removal can have reset the
	 * cell.
	 */
	Assert(CELL_COUNT(seen) > 0 && block < CELL_END(seen));
	while (!pg_atomic_compare_exchange_u64(cell, &seen, CELL_COUNT(seen) == 1 ? 0 : seen - 1))
		;
}

WalspeedResidence
walspeed_census_read(const WalspeedCensus *census, RelFileLocator locator)
{
	WalspeedResidence found = {0};

	for (uint32 stripe = 0; stripe < STRIPES; stripe++)
	{
		for (ForkNumber fork = 0; fork <= MAX_FORKNUM; fork++)
		{
			uint64		cell = pg_atomic_read_u64(cell_at(census, locator, fork, stripe));

			found.end[fork] = Max(found.end[fork], CELL_END(cell));
			found.buffers += CELL_COUNT(cell);
		}
	}
	return found;
}
