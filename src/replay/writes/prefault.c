/*-------------------------------------------------------------------------
 *
 * prefault.c
 *	  Faults in the memory of unused buffers before redo needs them.
 *
 * A new freelist hands buffers out in order, so the memory just past the last one
 * in use is next. Where allowed, it is made of huge pages: those cost redo one
 * fault instead of 512, and spare it most misses of the TLB.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "storage/bufmgr.h"
#include "storage/pg_shmem.h"
#include "walspeed/core/shmem.h"
#include "walspeed/replay/writes/prefault.h"

/* Memory that may never be needed, at most. */
#define LEAD ((uintptr_t) 16 * 1024 * 1024)

/* Each failure may have cost a compaction of memory. */
#define MAX_COLLAPSE_FAILURES 4

/* These are the cleaner's. */
static char *next;				/* the first byte that has not been seen to */
static int	collapses_to_fail;	/* before we stop asking for huge pages */

static char *
pool_end(void)
{
	return (char *) TYPEALIGN_DOWN(WALSPEED_HUGE_PAGE, BufferBlocks + (Size) NBuffers * BLCKSZ);
}

/* Changes no contents. If even small pages are refused, redo takes its own faults. */
static void
fault_in(char *start)
{
	if (collapses_to_fail > 0)
	{
		if (walspeed_shmem_collapse(start))
			return;
		if (errno != EAGAIN)
			collapses_to_fail--;
	}
	if (!walspeed_shmem_populate(start))
		next = pool_end();
}

bool
walspeed_prefault(int used)
{
	char	   *frontier = (char *) TYPEALIGN(WALSPEED_HUGE_PAGE, BufferBlocks + (Size) used * BLCKSZ);

	if (next == NULL)
	{
		next = huge_pages_status == HUGE_PAGES_ON ? pool_end() : frontier;
		collapses_to_fail = walspeed_shmem_may_collapse() ? MAX_COLLAPSE_FAILURES : 0;
	}

	/* Memory that redo is filling now would be locked against it meanwhile. */
	next = Max(next, frontier);
	if (next >= pool_end() || next >= frontier + LEAD)
		return false;
	next += WALSPEED_HUGE_PAGE;
	fault_in(next - WALSPEED_HUGE_PAGE);
	return true;
}

int
walspeed_prefault_due(void)
{
	Assert(next != NULL);
	if (next >= pool_end())
		return NBuffers;
	return (next - LEAD * 3 / 4 - BufferBlocks) / BLCKSZ;
}
