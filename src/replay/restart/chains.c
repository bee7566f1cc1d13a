/*-------------------------------------------------------------------------
 *
 * chains.c
 *	  The index of WAL by page.
 *
 * A hash table leads to each fork, and from there a radix tree leads to the chain
 * of each block. So nothing is ever moved or rehashed, and a fork's chains can be
 * visited in the order of its file. Cells are handed out in order, and are given
 * back all at once.
 *
 * The postmaster maps the whole index, so that no look-up can fail. The mapping
 * is of a sparse file in memory, which costs nothing until a recovery uses it.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>

#include "miscadmin.h"
#include "walspeed/core/settings.h"
#include "walspeed/replay/restart/chains.h"
#include "walspeed/seams.h"

#define BUCKET_BITS 14
#define BUCKET_CELLS ((1 << BUCKET_BITS) * sizeof(WalspeedCell) / WALSPEED_CELL_SIZE)

#define NODE_BITS 4
#define FAN_OUT (1 << NODE_BITS)
#define MAX_HEIGHT (32 / NODE_BITS)

/*
 * A record names so many pages, and may imply two more. Each may need a fork, a
 * tree that grows to full height, a path down it, a chain and its links.
 */
#define CELLS_PER_RECORD ((XLR_MAX_BLOCK_ID + 3) * (2 * MAX_HEIGHT + 3))

#define MIN_AUTOMATIC_SIZE ((Size) 64 * 1024 * 1024)

StaticAssertDecl(sizeof(WalspeedFork) <= WALSPEED_CELL_SIZE &&
				 sizeof(WalspeedChain) <= WALSPEED_CELL_SIZE &&
				 sizeof(WalspeedLinks) == WALSPEED_CELL_SIZE &&
				 FAN_OUT * sizeof(WalspeedCell) == WALSPEED_CELL_SIZE,
				 "each part of the index must fit a cell");
StaticAssertDecl((BUCKET_CELLS + CELLS_PER_RECORD) * WALSPEED_CELL_SIZE <= WALSPEED_MIN_RESTART_MEMORY_KB * 1024,
				 "the smallest index must hold any record");

/* The postmaster sets these, and every process inherits them. */
WalspeedChains *walspeed_chains;
char	   *walspeed_chains_memory;
static int	memory_fd;
static Size capacity;

static void
init_shmem(void *memory)
{
	walspeed_chains = memory;
	LWLockInitialize(&walspeed_chains->lock, LWLockNewTrancheId());
	LWLockRegisterTranche(walspeed_chains->lock.tranche, "WalspeedChains");
	walspeed_chains->fork_tranche = LWLockNewTrancheId();
	LWLockRegisterTranche(walspeed_chains->fork_tranche, "WalspeedCatchUp");
	pg_atomic_init_u32(&walspeed_chains->pending, 0);
	pg_atomic_init_u64(&walspeed_chains->bytes, 0);
	walspeed_chains->cells_used = BUCKET_CELLS;

	walspeed_chains_memory = NULL;
	if (!walspeed_restart_is_wanted())
		return;
	if (walspeed_restart_memory_kb >= 0)
		capacity = (Size) walspeed_restart_memory_kb * 1024;
	else
		capacity = Min(Max((Size) NBuffers * BLCKSZ / 4, MIN_AUTOMATIC_SIZE),
					   (Size) WALSPEED_MAX_RESTART_MEMORY_KB * 1024);
	walspeed_chains_memory = walspeed_shmem_map_sparse("walspeed restart", capacity, &memory_fd);
}

const WalspeedShmem walspeed_chains_shmem = {
	.name = "walspeed chains",
	.size = sizeof(WalspeedChains),
	.init = init_shmem,
};

/*
 * Returns whether any one record can now be added. If not, the index has reached
 * its limit, or the machine has no memory to spare.
 */
bool
walspeed_chains_make_room(void)
{
	Size		needed = ((Size) walspeed_chains->cells_used + CELLS_PER_RECORD) * WALSPEED_CELL_SIZE;
	Size		bytes = pg_atomic_read_u64(&walspeed_chains->bytes);
	Size		step;

	if (likely(needed <= bytes))
		return true;
	if (needed > capacity)
		return false;

	/* To touch a page that the kernel cannot supply would be a SIGBUS. */
	step = Min(WALSPEED_HUGE_PAGE, capacity - bytes);
	if (posix_fallocate(memory_fd, bytes, step) != 0)
		return false;
	if (step == WALSPEED_HUGE_PAGE)
		(void) walspeed_shmem_populate(walspeed_chains_memory + bytes);
	pg_atomic_write_u64(&walspeed_chains->bytes, bytes + step);
	return true;
}

/* The new cell is all zeros. */
static inline WalspeedCell
new_cell(void)
{
	Assert((uint64) walspeed_chains->cells_used * WALSPEED_CELL_SIZE < pg_atomic_read_u64(&walspeed_chains->bytes));
	return walspeed_chains->cells_used++;
}

static inline WalspeedCell *
bucket_of(const RelFileLocator *locator, ForkNumber number)
{
	uint32		key = (locator->relNumber * 4 + number) ^ (locator->dbOid * 0x85EBCA6B);

	return (WalspeedCell *) walspeed_chains_memory + (key * 0x9E3779B1 >> (32 - BUCKET_BITS));
}

/* Returns NULL if no record of this round has named the fork. */
WalspeedFork *
walspeed_fork_find(const RelFileLocator *locator, ForkNumber number)
{
	WalspeedFork *fork;

	/* An empty index has no memory, not even for its buckets. */
	if (walspeed_chains->forks == WALSPEED_NO_CELL)
		return NULL;
	fork = walspeed_cell(*bucket_of(locator, number));
	while (fork != NULL && !(fork->number == number && RelFileLocatorEquals(fork->locator, *locator)))
		fork = walspeed_cell(fork->next_in_bucket);
	return fork;
}

WalspeedFork *
walspeed_fork_enter(const RelFileLocator *locator, ForkNumber number)
{
	WalspeedFork *fork = walspeed_fork_find(locator, number);
	WalspeedCell *bucket;

	if (likely(fork != NULL))
		return fork;
	bucket = bucket_of(locator, number);
	fork = walspeed_cell(new_cell());
	fork->locator = *locator;
	fork->number = number;
	fork->next_in_bucket = *bucket;
	fork->next = walspeed_chains->forks;
	LWLockInitialize(&fork->lock, walspeed_chains->fork_tranche);
	pg_atomic_init_u32(&fork->waiters, 0);
	walspeed_chains->forks = *bucket = walspeed_cell_number(fork);
	return fork;
}

/* A tree of height 0 has room for block 0 alone, and its root is that chain. */
static inline uint64
blocks_under(int height)
{
	return UINT64CONST(1) << (height * NODE_BITS);
}

static inline WalspeedCell *
branch(WalspeedCell node, int height, BlockNumber block)
{
	return (WalspeedCell *) walspeed_cell(node) + (block >> ((height - 1) * NODE_BITS)) % FAN_OUT;
}

/* Returns where the tree has the block's chain or says that it has none, or NULL. */
const		WalspeedCell *
walspeed_chain_place(const WalspeedFork *fork, BlockNumber block)
{
	const		WalspeedCell *place;

	if (fork == NULL || block >= blocks_under(fork->height))
		return NULL;
	place = &fork->root;
	for (int height = fork->height; height > 0 && *place != WALSPEED_NO_CELL; height--)
		place = branch(*place, height, block);
	return place;
}

/* Returns NULL if the fork is, or if no record of this round has named the block. */
WalspeedChain *
walspeed_chain_find(WalspeedFork *fork, BlockNumber block)
{
	const		WalspeedCell *place = walspeed_chain_place(fork, block);

	return place == NULL ? NULL : walspeed_cell(*place);
}

WalspeedChain *
walspeed_chain_enter(WalspeedFork *fork, BlockNumber block)
{
	WalspeedChain *chain = walspeed_chain_find(fork, block);
	WalspeedCell *place = &fork->root;

	if (likely(chain != NULL))
		return chain;
	for (; block >= blocks_under(fork->height); fork->height++)
		if (fork->root != WALSPEED_NO_CELL)
		{
			WalspeedCell above = new_cell();

			*branch(above, 1, 0) = fork->root;
			fork->root = above;
		}
	for (int height = fork->height; height > 0; height--)
	{
		if (*place == WALSPEED_NO_CELL)
			*place = new_cell();
		place = branch(*place, height, block);
	}
	*place = new_cell();
	chain = walspeed_cell(*place);
	pg_atomic_init_u32(&chain->state, WALSPEED_CHAIN_VOID);
	pg_atomic_init_u32(&chain->free_space, WALSPEED_NO_FREE_SPACE);
	chain->fork = walspeed_cell_number(fork);
	chain->block = block;
	fork->span = Max(fork->span, block + 1);
	return chain;
}

/* Makes the page pending, with no records. The cells of any that it had are used again. */
void
walspeed_chain_begin(WalspeedChain *chain, bool from_scratch)
{
	if (!walspeed_chain_is_pending(chain))
	{
		pg_atomic_write_u32(&chain->state, WALSPEED_CHAIN_PENDING);
		pg_atomic_fetch_add_u32(&walspeed_chains->pending, 1);
	}
	chain->length = 0;
	chain->from_scratch = from_scratch;
}

/* A record that names one page twice gets one link. */
void
walspeed_chain_append(WalspeedChain *chain, XLogRecPtr lsn)
{
	uint32		link = (lsn - walspeed_chains->start) / WALSPEED_LINK_UNIT;
	int			index = chain->length % WALSPEED_LINKS_PER_CELL;

	Assert(walspeed_chains->start + (uint64) link * WALSPEED_LINK_UNIT == lsn);
	if (chain->length > 0 && chain->last_link == link)
		return;
	if (index == 0)
	{
		WalspeedCell *next = chain->length == 0 ? &chain->first : &((WalspeedLinks *) walspeed_cell(chain->last))->next;

		if (*next == WALSPEED_NO_CELL)
			*next = new_cell();
		chain->last = *next;
	}
	((WalspeedLinks *) walspeed_cell(chain->last))->links[index] = link;
	chain->last_link = link;
	chain->length++;
}

static void
visit(WalspeedCell cell, int height, uint64 start, BlockNumber first, WalspeedChainVisitor visitor, void *argument)
{
	if (cell == WALSPEED_NO_CELL || start + blocks_under(height) <= first)
		return;
	if (height == 0)
		visitor(walspeed_cell(cell), argument);
	else
		for (int i = 0; i < FAN_OUT; i++)
			visit(((WalspeedCell *) walspeed_cell(cell))[i], height - 1, start + i * blocks_under(height - 1),
				  first, visitor, argument);
}

/* Visits the chains of the blocks from "first" on, in order and in any state. */
void
walspeed_fork_visit(const WalspeedFork *fork, BlockNumber first, WalspeedChainVisitor visitor, void *argument)
{
	visit(fork->root, fork->height, 0, first, visitor, argument);
}

static void
cancel(WalspeedChain *chain, void *argument)
{
	if (pg_atomic_exchange_u32(&chain->state, WALSPEED_CHAIN_VOID) == WALSPEED_CHAIN_PENDING)
		pg_atomic_fetch_sub_u32(&walspeed_chains->pending, 1);
}

/* The blocks from "first" on are not to be rebuilt, since they do not exist. */
void
walspeed_fork_cancel(const WalspeedFork *fork, BlockNumber first)
{
	walspeed_fork_visit(fork, first, cancel, NULL);
}

/* The page is in a valid buffer. If it has been cancelled meanwhile, that stands. */
void
walspeed_chain_applied(WalspeedChain *chain)
{
	uint32		expected = WALSPEED_CHAIN_PENDING;

	if (pg_atomic_compare_exchange_u32(&chain->state, &expected, WALSPEED_CHAIN_APPLIED))
		pg_atomic_fetch_sub_u32(&walspeed_chains->pending, 1);
}

/* Gives the memory back. The caller holds the lock exclusively. */
void
walspeed_chains_empty(void)
{
	Size		bytes = pg_atomic_read_u64(&walspeed_chains->bytes);

	Assert(LWLockHeldByMeInMode(&walspeed_chains->lock, LW_EXCLUSIVE) && walspeed_pages_pending() == 0);
	walspeed_chains->forks = WALSPEED_NO_CELL;
	walspeed_chains->cells_used = BUCKET_CELLS;
	pg_atomic_write_u64(&walspeed_chains->bytes, 0);
	if (bytes > 0 && fallocate(memory_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, capacity) != 0)
		elog(ERROR, "could not empty walspeed's index of WAL: %m");
}
