/*-------------------------------------------------------------------------
 *
 * chains.h
 *	  The index of WAL by page.
 *
 * A page's "chain" lists the records that change it, in order. A page is
 * "pending" while its chain has yet to be applied. A "round" is the life of one
 * index, from its first record until no page is pending and it is emptied.
 *
 * Only the startup process adds to the index, and it takes no lock for that.
 * Until it hands the round over, others may read only the chains and links that
 * head_start.c has offered them, and the round's bounds, which cover those.
 *
 * Any other process must hold walspeed_chains->lock in shared mode for as long as
 * it has a pointer into the index, which is emptied under that lock.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RESTART_CHAINS_H
#define WALSPEED_RESTART_CHAINS_H

#include "access/xlogdefs.h"
#include "common/relpath.h"
#include "port/atomics.h"
#include "storage/block.h"
#include "storage/lwlock.h"
#include "storage/relfilelocator.h"
#include "walspeed/core/shmem.h"

/* The index is made of cells of one size, which refer to each other by number. */
typedef uint32 WalspeedCell;

#define WALSPEED_NO_CELL 0
#define WALSPEED_CELL_SIZE 64

/* A link is a record's distance from the start of the round, in units of this. */
#define WALSPEED_LINK_UNIT 8
#define WALSPEED_MAX_ROUND_WAL ((uint64) PG_UINT32_MAX * WALSPEED_LINK_UNIT)

#define WALSPEED_LINKS_PER_CELL 15

typedef struct WalspeedLinks
{
	WalspeedCell next;
	uint32		links[WALSPEED_LINKS_PER_CELL];
} WalspeedLinks;

/*
 * Only the analysis moves a chain to PENDING. Whoever moves it away from there
 * lowers the count of pending pages.
 */
typedef enum WalspeedChainState
{
	WALSPEED_CHAIN_VOID,		/* new, or its page has been dropped */
	WALSPEED_CHAIN_PENDING,
	WALSPEED_CHAIN_APPLIED,
} WalspeedChainState;

#define WALSPEED_NO_FREE_SPACE PG_UINT32_MAX

typedef struct WalspeedChain
{
	pg_atomic_uint32 state;
	WalspeedCell fork;
	BlockNumber block;
	uint32		length;
	WalspeedCell first;			/* of its WalspeedLinks */
	WalspeedCell last;
	uint32		last_link;
	bool		from_scratch;	/* the first record replaces the whole page */
	WalspeedCell next;			/* in the order of the catch-up */

	/* What redo had to tell the free space map, until that is stored. */
	pg_atomic_uint32 free_space;
} WalspeedChain;

typedef struct WalspeedFork
{
	RelFileLocator locator;
	uint8		number;			/* a ForkNumber */
	uint8		height;			/* of the tree that leads to its chains */
	BlockNumber span;			/* above all blocks that have one */
	WalspeedCell root;
	WalspeedCell next_in_bucket;
	WalspeedCell next;			/* in the list of all forks */

	/*
	 * For files.c: stock's redo would by now have created the file, and made
	 * it so many blocks long.
	 */
	BlockNumber extent;
	bool		unsettled;

	/* Shared while the catch-up works on one of its pages. See pending.c. */
	LWLock		lock;
	pg_atomic_uint32 waiters;	/* for all holders to let go */
} WalspeedFork;

typedef struct WalspeedChains
{
	LWLock		lock;
	pg_atomic_uint32 pending;	/* pages */
	pg_atomic_uint64 bytes;		/* of memory that the index has now */
	XLogRecPtr	start;			/* of the round */
	XLogRecPtr	end;			/* of the last record that is in a chain */
	TimeLineID	tli;			/* of all its WAL */
	bool		is_last;		/* no WAL follows the round */
	WalspeedCell forks;
	WalspeedCell cells_used;
	int			fork_tranche;
} WalspeedChains;

extern WalspeedChains *walspeed_chains;

/* NULL if this server has no index. */
extern char *walspeed_chains_memory;

extern const WalspeedShmem walspeed_chains_shmem;

static inline void *
walspeed_cell(WalspeedCell cell)
{
	return cell == WALSPEED_NO_CELL ? NULL : walspeed_chains_memory + (Size) cell * WALSPEED_CELL_SIZE;
}

static inline WalspeedCell
walspeed_cell_number(const void *cell)
{
	return ((const char *) cell - walspeed_chains_memory) / WALSPEED_CELL_SIZE;
}

/* Any process may ask, with no lock. After the analysis, zero stays zero. */
static inline uint32
walspeed_pages_pending(void)
{
	return pg_atomic_read_u32(&walspeed_chains->pending);
}

static inline bool
walspeed_chain_is_pending(WalspeedChain *chain)
{
	return chain != NULL && pg_atomic_read_u32(&chain->state) == WALSPEED_CHAIN_PENDING;
}

/* For the analysis. */
extern bool walspeed_chains_make_room(void);
extern WalspeedFork *walspeed_fork_enter(const RelFileLocator *locator, ForkNumber number);
extern WalspeedChain *walspeed_chain_enter(WalspeedFork *fork, BlockNumber block);
extern void walspeed_chain_begin(WalspeedChain *chain, bool from_scratch);
extern void walspeed_chain_append(WalspeedChain *chain, XLogRecPtr lsn);

/* For any process. None of these allocates or fails. */
typedef void (*WalspeedChainVisitor) (WalspeedChain *chain, void *argument);

extern WalspeedFork *walspeed_fork_find(const RelFileLocator *locator, ForkNumber number);
extern const WalspeedCell *walspeed_chain_place(const WalspeedFork *fork, BlockNumber block);
extern WalspeedChain *walspeed_chain_find(WalspeedFork *fork, BlockNumber block);
extern void walspeed_fork_visit(const WalspeedFork *fork, BlockNumber first,
								WalspeedChainVisitor visitor, void *argument);
extern void walspeed_fork_cancel(const WalspeedFork *fork, BlockNumber first);
extern void walspeed_chain_applied(WalspeedChain *chain);

extern void walspeed_chains_empty(void);

#endif							/* WALSPEED_RESTART_CHAINS_H */
