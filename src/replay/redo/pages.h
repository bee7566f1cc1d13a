/*-------------------------------------------------------------------------
 *
 * pages.h
 *	  Remembers which buffer a page was last seen in.
 *
 * One array access replaces a look-up of the file, its size and the page, each in
 * a hash table. An entry is only a guess, checked against the buffer's tag, so
 * nothing ever has to be forgotten.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_PAGES_H
#define WALSPEED_REPLAY_PAGES_H

#include "common/hashfn.h"
#include "storage/buf_internals.h"

extern Buffer *walspeed_pages;
extern uint32 walspeed_pages_mask;

extern void walspeed_pages_begin(void);
extern void walspeed_pages_end(void);

static inline uint32
walspeed_fork_hash(const RelFileLocator *file, ForkNumber fork)
{
	return murmurhash32(file->relNumber * 4 + fork + file->dbOid * 0x9E3779B1);
}

/* Neighbouring blocks get neighbouring entries, and so never collide. */
static inline Buffer *
walspeed_page_entry(const RelFileLocator *file, ForkNumber fork, BlockNumber block)
{
	return &walspeed_pages[(walspeed_fork_hash(file, fork) + block) & walspeed_pages_mask];
}

/*
 * Tells the clock of a use, up to a usage count of "most". No pin is needed: at
 * worst another page is spared for a turn.
 */
static inline void
walspeed_page_used(BufferDesc *desc, uint32 most)
{
	uint32		state = pg_atomic_read_u32(&desc->state);

	if (BUF_STATE_GET_USAGECOUNT(state) < most && (state & (BM_LOCKED | BM_VALID)) == BM_VALID)
		(void) pg_atomic_compare_exchange_u32(&desc->state, &state, state + BUF_USAGECOUNT_ONE);
}

#endif							/* WALSPEED_REPLAY_PAGES_H */
