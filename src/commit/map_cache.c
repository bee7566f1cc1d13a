/*-------------------------------------------------------------------------
 *
 * map_cache.c
 *	  A process's few mappings onto a long range of addresses.
 *
 * The mapped engine maps segments through this, and the ring engine its one
 * file. Keeping only a few spans mapped bounds a process's page tables.
 *
 * Page tables are per process, so nobody else can take the faults for it. A
 * busy one takes them in bulk, between commands, when no commit is waiting.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "walspeed/commit/lsn.h"
#include "walspeed/commit/map_cache.h"

/* Faulting in a huge page's worth of small ones costs about this many single faults. */
#define BUSY_PAGES 16
#define SMALL_PAGE 4096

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

char *
walspeed_map_cache_at(WalspeedMapCache *cache, uint64 address, const WalspeedMapping **mapping)
{
	WalspeedMapEntry *entry = entry_for(cache, address);

	if (entry == NULL)
		return NULL;
	entry->last_use = ++cache->clock;
	if (address / SMALL_PAGE != cache->last_page)
	{
		cache->last_page = address / SMALL_PAGE;
		cache->pages_touched++;
	}
	*mapping = &entry->mapping;
	return entry->mapping.base + (address - entry->start);
}

void
walspeed_map_cache_warm(WalspeedMapCache *cache, uint64 address)
{
	WalspeedMapEntry *entry;
	uint64		from;

	if (cache->pages_touched < BUSY_PAGES ||
		(entry = entry_for(cache, address)) == NULL || address < entry->faulted_upto)
		return;
	from = walspeed_round_down(address, FAULT_ALIGNMENT);
	entry->faulted_upto = Min(walspeed_unit_end(address, WALSPEED_HUGE_PAGE),
							  entry->start + entry->mapping.size);
	walspeed_pmem_fault_in(&entry->mapping, entry->mapping.base + (from - entry->start),
						   entry->faulted_upto - from);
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
