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

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "storage/bufmgr.h"
#include "storage/pg_shmem.h"
#include "walspeed/core/settings.h"
#include "walspeed/replay/prefault.h"
#include "walspeed/seams.h"

/* From Linux 5.14 and 6.1. Older kernels refuse them. */
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

#define HUGE_PAGE ((uintptr_t) 2 * 1024 * 1024)

/* Memory that may never be needed, at most. */
#define LEAD ((uintptr_t) 16 * 1024 * 1024)

/* Each failure may have cost a compaction of memory. */
#define MAX_COLLAPSE_FAILURES 4

static char *next;				/* the first byte that has not been seen to */
static int	collapses_to_fail;

static char *
pool_end(void)
{
	return (char *) TYPEALIGN_DOWN(HUGE_PAGE, BufferBlocks + (Size) NBuffers * BLCKSZ);
}

/* Whoever has turned huge pages off, here or for the machine, gets none. */
static bool
huge_pages_allowed(void)
{
	char		setting[64] = "";
	int			fd = open("/sys/kernel/mm/transparent_hugepage/enabled", O_RDONLY);
	bool		known = fd >= 0 && read(fd, setting, sizeof(setting) - 1) > 0;

	if (fd >= 0)
		close(fd);
	return known && strstr(setting, "[never]") == NULL && huge_pages != HUGE_PAGES_OFF;
}

/*
 * Where to ask for the main shared memory. The kernel maps a huge page only at
 * an aligned address, and does not align shared memory by itself.
 */
void *
walspeed_shmem_address(Size size)
{
	void	   *room;

	if (!walspeed_replay_enabled)
		return NULL;
	room = mmap(NULL, size + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (room == MAP_FAILED)
		return NULL;
	munmap(room, size + HUGE_PAGE);
	return (void *) TYPEALIGN(HUGE_PAGE, room);
}

static void
fault_in(char *start)
{
	if (collapses_to_fail > 0)
	{
		/* An empty range cannot be collapsed. */
		if (madvise(start, BLCKSZ, MADV_POPULATE_WRITE) == 0 && madvise(start, HUGE_PAGE, MADV_COLLAPSE) == 0)
			return;
		if (errno != EAGAIN)
			collapses_to_fail--;
	}
	if (madvise(start, HUGE_PAGE, MADV_POPULATE_WRITE) != 0)
		next = pool_end();
}

/* Does one step, given the number of buffers in use. False if none is due. */
bool
walspeed_prefault(int used)
{
	char	   *frontier = (char *) TYPEALIGN(HUGE_PAGE, BufferBlocks + (Size) used * BLCKSZ);

	if (next == NULL)
	{
		next = huge_pages_status == HUGE_PAGES_ON ? pool_end() : frontier;
		collapses_to_fail = huge_pages_allowed() ? MAX_COLLAPSE_FAILURES : 0;
	}

	/* Memory that redo is filling now would be locked against it meanwhile. */
	next = Max(next, frontier);
	if (next >= pool_end() || next >= frontier + LEAD)
		return false;
	next += HUGE_PAGE;
	fault_in(next - HUGE_PAGE);
	return true;
}

/* The number of buffers in use at which more is due; all of them, if never. */
int
walspeed_prefault_due(void)
{
	if (next >= pool_end())
		return NBuffers;
	return (next - LEAD * 3 / 4 - BufferBlocks) / BLCKSZ;
}
