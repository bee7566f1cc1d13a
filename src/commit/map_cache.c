/*-------------------------------------------------------------------------
 *
 * map_cache.c
 *	  A process's few mappings onto a long range of addresses.
 *
 * The mapped engine maps segments through this, and the ring engine its one
 * file. Keeping only a few spans mapped bounds a process's page tables.
 *
 * Page tables are per process, so nobody else can take the faults for it. A
 * busy one takes them ahead, between commands, when no commit is waiting.
 *
 * With huge pages that is one fault for 2 MB. With small pages, each process
 * that faults in a whole range pays for every page of it, and again to unmap
 * it, so the cost of a byte of WAL would grow with the number of writers. That
 * pays only for a process that goes on to touch a good share of those pages.
 * Any other faults in just the first, which is all of them if it is huge.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "walspeed/commit/lsn.h"
#include "walspeed/commit/map_cache.h"

#define SMALL_PAGE 4096

/* A process that has touched fewer pages than this is not worth getting ready. */
#define BUSY_PAGES 16

/* A fault of its own makes a page cost about this many times as much as in bulk. */
#define SINGLE_FAULT_COST 3

/* A multiple of any kernel's page size. */
#define FAULT_ALIGNMENT (64 * 1024)

/*
 * Finds or maps the span with that address, in place of the least recently
 * used.
 */
static WalspeedMapEntry *
entry_for(WalspeedMapCache *cache, uint64 address)
{
	uint64		start = walspeed_round_down(address, cache->span);
	WalspeedMapEntry *victim = &cache->entries[0];

	for (int i = 0; i < WALSPEED_MAP_CACHE_ENTRIES; i++)
	{
		WalspeedMapEntry *entry = &cache->entries[i];

		if (entry->start == start && entry->mapping.base != NULL)
			return entry;
		if (entry->last_use < victim->last_use)
			victim = entry;
	}

	walspeed_pmem_unmap(&victim->mapping);
	if (!cache->map(&victim->mapping, start))
		return NULL;
	victim->start = victim->faulted_upto = start;
	victim->last_use = ++cache->clock;
	return victim;
}

static void
count_pages(WalspeedMapCache *cache, uint64 address, Size size)
{
	uint64		first = address / SMALL_PAGE;
	uint64		last = (address + size - 1) / SMALL_PAGE;

	/* Addresses go back when a ring starts another lap. */
	if (cache->pages_touched == 0 || last < cache->first_page)
	{
		cache->first_page = cache->end_page = first;
		cache->pages_touched = 0;
	}
	if (last >= cache->end_page)
	{
		cache->pages_touched += last + 1 - Max(first, cache->end_page);
		cache->end_page = last + 1;
	}
}

char *
walspeed_map_cache_at(WalspeedMapCache *cache, uint64 address, Size size, const WalspeedMapping **mapping)
{
	WalspeedMapEntry *entry = entry_for(cache, address);

	if (entry == NULL)
		return NULL;
	entry->last_use = ++cache->clock;
	count_pages(cache, address, size);
	*mapping = &entry->mapping;
	return entry->mapping.base + (address - entry->start);
}

void
walspeed_map_cache_warm(WalspeedMapCache *cache, uint64 address)
{
	WalspeedMapEntry *entry;
	uint64		from;
	bool		dense;

	if (cache->pages_touched < BUSY_PAGES ||
		(entry = entry_for(cache, address)) == NULL || address < entry->faulted_upto)
		return;
	dense = cache->pages_touched * SINGLE_FAULT_COST > cache->end_page - cache->first_page;
	from = walspeed_round_down(address, FAULT_ALIGNMENT);
	entry->faulted_upto = Min(walspeed_unit_end(address, WALSPEED_HUGE_PAGE),
							  entry->start + entry->mapping.size);
	walspeed_pmem_fault_in(&entry->mapping, entry->mapping.base + (from - entry->start),
						   dense ? entry->faulted_upto - from : 1);
	cache->pages_touched = 0;
}

void
walspeed_map_cache_close_below(WalspeedMapCache *cache, uint64 address)
{
	for (int i = 0; i < WALSPEED_MAP_CACHE_ENTRIES; i++)
	{
		WalspeedMapEntry *entry = &cache->entries[i];

		if (entry->mapping.base != NULL && entry->start + cache->span <= address)
		{
			walspeed_pmem_unmap(&entry->mapping);
			entry->last_use = 0;
		}
	}
}
