/*-------------------------------------------------------------------------
 *
 * map_cache.c
 *	  A process's few mappings onto a long range of addresses.
 *
 * Page tables are per process, so nobody else can take the faults for it. A busy
 * one takes them in bulk, between commands.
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

static WalspeedMapEntry *
window_for(WalspeedMapCache *windows, uint64 address)
{
	uint64		start = walspeed_round_down(address, windows->span);
	WalspeedMapEntry *victim = &windows->slots[0];

	for (int i = 0; i < WALSPEED_MAP_CACHE_ENTRIES; i++)
	{
		WalspeedMapEntry *window = &windows->slots[i];

		if (window->start == start && window->mapping.base != NULL)
			return window;
		if (window->last_use < victim->last_use)
			victim = window;
	}

	walspeed_pmem_unmap(&victim->mapping);
	if (!windows->map(&victim->mapping, start))
		return NULL;
	victim->start = victim->faulted_upto = start;
	victim->last_use = ++windows->clock;
	return victim;
}

char *
walspeed_map_cache_at(WalspeedMapCache *windows, uint64 address, const WalspeedMapping **mapping)
{
	WalspeedMapEntry *window = window_for(windows, address);

	if (window == NULL)
		return NULL;
	window->last_use = ++windows->clock;
	if (address / SMALL_PAGE != windows->last_page)
	{
		windows->last_page = address / SMALL_PAGE;
		windows->pages_touched++;
	}
	*mapping = &window->mapping;
	return window->mapping.base + (address - window->start);
}

void
walspeed_map_cache_warm(WalspeedMapCache *windows, uint64 address)
{
	WalspeedMapEntry *window;
	uint64		from;

	if (windows->pages_touched < BUSY_PAGES ||
		(window = window_for(windows, address)) == NULL || address < window->faulted_upto)
		return;
	from = walspeed_round_down(address, FAULT_ALIGNMENT);
	window->faulted_upto = Min(walspeed_unit_end(address, WALSPEED_HUGE_PAGE),
							   window->start + window->mapping.size);
	walspeed_pmem_fault_in(&window->mapping, window->mapping.base + (from - window->start),
						   window->faulted_upto - from);
	windows->pages_touched = 0;
}

void
walspeed_map_cache_close_below(WalspeedMapCache *windows, uint64 address)
{
	for (int i = 0; i < WALSPEED_MAP_CACHE_ENTRIES; i++)
	{
		WalspeedMapEntry *window = &windows->slots[i];

		if (window->mapping.base != NULL && window->start + windows->span <= address)
		{
			walspeed_pmem_unmap(&window->mapping);
			window->last_use = 0;
		}
	}
}
