/*-------------------------------------------------------------------------
 *
 * prefetch.h
 *	  Brings parts of buffers into the processor's cache.
 *
 * A prefetch cannot fault and changes no memory, so it needs no pin or lock.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_POOL_PREFETCH_H
#define WALSPEED_POOL_PREFETCH_H

#include "storage/buf_internals.h"

#define WALSPEED_CACHE_LINE 64

static inline void
walspeed_warm_line(const void *address)
{
	__builtin_prefetch(address, 1);

	/*
	 * GCC takes a function that only prefetches to be pure, and drops the
	 * call.
	 */
	__asm__ __volatile__("");
}

/* Clamped to the page, so that offsets read from a changing page will do. */
static inline void
walspeed_warm_range(const char *page, uint32 from, uint32 to)
{
	for (uint32 at = TYPEALIGN_DOWN(WALSPEED_CACHE_LINE, from); at < Min(to, BLCKSZ); at += WALSPEED_CACHE_LINE)
		walspeed_warm_line(page + at);
}

/* For copying the whole page: the processor's own prefetcher does the rest. */
static inline void
walspeed_warm_buffer(Buffer buffer)
{
	walspeed_warm_line(GetBufferDescriptor(buffer - 1));
	walspeed_warm_range(BufferGetPage(buffer), 0, 4 * WALSPEED_CACHE_LINE);
	walspeed_warm_range(BufferGetPage(buffer), BLCKSZ / 2, BLCKSZ / 2 + 4 * WALSPEED_CACHE_LINE);
}

#endif							/* WALSPEED_POOL_PREFETCH_H */
