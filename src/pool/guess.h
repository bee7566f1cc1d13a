/*-------------------------------------------------------------------------
 *
 * guess.h
 *	  Remembers which buffer a page was last seen in.
 *
 * Redo finds most pages with one array access here, in place of three look-ups
 * in hash tables: of the file, its size and the page. An entry is only a guess,
 * which its user must check against the buffer's tag, as ReadRecentBuffer()
 * does. So two pages may share an entry, and an eviction need not clear one.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_POOL_GUESS_H
#define WALSPEED_POOL_GUESS_H

#include "common/hashfn.h"
#include "storage/buf_internals.h"

/* Private to the process that runs redo, and exported only for inlining. */
extern Buffer *walspeed_guesses;
extern uint32 walspeed_guess_mask;

/* The process that runs redo calls these before its first record and after its last. */
extern void walspeed_guess_begin(void);
extern void walspeed_guess_end(void);

static inline uint32
walspeed_fork_hash(const RelFileLocator *file, ForkNumber fork)
{
	return murmurhash32(file->relNumber * 4 + fork + file->dbOid * 0x9E3779B1);
}

/*
 * Returns the page's entry, which holds InvalidBuffer or any shared buffer. The
 * caller may store a better guess there, until walspeed_guess_end().
 * Neighbouring blocks get neighbouring entries, and so never collide.
 */
static inline Buffer *
walspeed_guess_entry(const RelFileLocator *file, ForkNumber fork, BlockNumber block)
{
	return &walspeed_guesses[(walspeed_fork_hash(file, fork) + block) & walspeed_guess_mask];
}

/*
 * Tells the clock of a use, up to a usage count of "most". ReadRecentBuffer()
 * does not, so the pages that redo finds by a guess would be evicted first. No
 * pin is needed: at worst another page is spared for a turn.
 */
static inline void
walspeed_page_used(BufferDesc *desc, uint32 most)
{
	uint32		state = pg_atomic_read_u32(&desc->state);

	/* Whoever has the header locked will overwrite the state when unlocking. */
	if (BUF_STATE_GET_USAGECOUNT(state) < most && (state & (BM_LOCKED | BM_VALID)) == BM_VALID)
		(void) pg_atomic_compare_exchange_u32(&desc->state, &state, state + BUF_USAGECOUNT_ONE);
}

#endif							/* WALSPEED_POOL_GUESS_H */
