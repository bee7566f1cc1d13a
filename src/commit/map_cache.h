/*-------------------------------------------------------------------------
 *
 * map_cache.h
 *	  A process's few mappings onto a long range of addresses.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_MAP_CACHE_H
#define WALSPEED_MAP_CACHE_H

#include "walspeed/os/pmem.h"

#define WALSPEED_MAP_CACHE_ENTRIES 3

typedef struct WalspeedMapEntry
{
	uint64		start;
	uint64		faulted_upto;
	uint64		last_use;
	WalspeedMapping mapping;
} WalspeedMapEntry;

/* Private to one process. Nothing here allocates memory or raises an error. */
typedef struct WalspeedMapCache
{
	/* Mappings start at multiples of this power of two. */
	uint64		span;

	/* Returns false, with errno set, on failure. */
	bool		(*map) (WalspeedMapping *mapping, uint64 start);

	/* Zero at first. */
	uint64		clock;
	uint64		pages_touched;	/* since faults were last taken ahead */
	uint64		first_page;		/* they lie from here */
	uint64		end_page;		/* to just before here */
	WalspeedMapEntry entries[WALSPEED_MAP_CACHE_ENTRIES];
} WalspeedMapCache;

/*
 * Returns where "address" is mapped, or NULL with errno set. The pointer and the
 * mapping are good until the next call of any function here. "size" is about
 * how much the caller will touch there, and only guides what is faulted in ahead.
 */
extern char *walspeed_map_cache_at(WalspeedMapCache *cache, uint64 address, Size size,
								   const WalspeedMapping **mapping);

/* How far past the point of writing walspeed_map_cache_warm() is worth calling. */
#define WALSPEED_LOOK_AHEAD_BYTES (512 * 1024)

/* Maps and faults in what follows "address", if this process writes often. */
extern void walspeed_map_cache_warm(WalspeedMapCache *cache, uint64 address);

/*
 * Unmaps the spans that end by "address". A mapping keeps a removed file's
 * space in use.
 */
extern void walspeed_map_cache_close_below(WalspeedMapCache *cache, uint64 address);

#endif							/* WALSPEED_MAP_CACHE_H */
