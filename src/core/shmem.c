/*-------------------------------------------------------------------------
 *
 * shmem.c
 *	  Sets up walspeed's shared memory, inside and outside the main segment.
 *
 * An operator may have reserved just the huge pages that stock needs for the
 * main segment, so it gets only our small structures. A large area has a mapping of
 * its own, which every process inherits at the same address.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "storage/ipc.h"
#include "storage/pg_shmem.h"
#include "storage/shmem.h"
#include "walspeed/core/settings.h"
#include "walspeed/core/shmem.h"
#include "walspeed/seams.h"

/* From Linux 5.14 and 6.1. Older kernels refuse them. */
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

#define MAX_AREAS 4

typedef struct Area
{
	char	   *start;
	Size		size;
	int			fd;				/* of a sparse area, or -1 */
} Area;

/* The postmaster maps these, and other processes inherit them. */
static Area areas[MAX_AREAS];
static int	num_areas;

Size
walspeed_shmem_total(const WalspeedShmem *const *list)
{
	Size		total = 0;

	for (; *list != NULL; list++)
	{
		/* ShmemAlloc() rounds each structure up like this. */
		total = add_size(total, CACHELINEALIGN((*list)->size));
		if ((*list)->nested_size)
			total = add_size(total, (*list)->nested_size());
	}
	return total;
}

void
walspeed_shmem_create(const WalspeedShmem *const *list)
{
	for (; *list != NULL; list++)
	{
		const WalspeedShmem *module = *list;
		void	   *memory = NULL;

		Assert((module->name != NULL) == (module->size > 0));
		if (module->name != NULL)
		{
			bool		found;

			memory = ShmemInitStruct(module->name, module->size, &found);
			Assert(!found);
			memset(memory, 0, module->size);
		}
		module->init(memory);
	}
}

/*
 * The kernel maps a huge page only at an aligned address, and does not align
 * shared memory by itself. This is only a hint, and may be NULL.
 */
static void *
aligned_address(Size size)
{
	Size		span = size + WALSPEED_HUGE_PAGE;
	void	   *room = mmap(NULL, span, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (room == MAP_FAILED)
		return NULL;
	munmap(room, span);
	return (void *) TYPEALIGN(WALSPEED_HUGE_PAGE, room);
}

/*
 * The address at which the postmaster asks for the main segment, or NULL.
 * Replay can turn the buffers there into huge pages only if it is aligned.
 */
void *
walspeed_shmem_address(Size size)
{
	return walspeed_replay_enabled ? aligned_address(size) : NULL;
}

/* Whoever has turned huge pages off, here or for the machine, gets none. */
bool
walspeed_shmem_may_collapse(void)
{
	char		setting[64] = "";
	int			fd = open("/sys/kernel/mm/transparent_hugepage/enabled", O_RDONLY);
	bool		known = fd >= 0 && read(fd, setting, sizeof(setting) - 1) > 0;

	if (fd >= 0)
		close(fd);
	return known && strstr(setting, "[never]") == NULL && huge_pages != HUGE_PAGES_OFF;
}

bool
walspeed_shmem_collapse(char *start)
{
	/* An empty range cannot be collapsed. */
	return madvise(start, BLCKSZ, MADV_POPULATE_WRITE) == 0 && madvise(start, WALSPEED_HUGE_PAGE, MADV_COLLAPSE) == 0;
}

bool
walspeed_shmem_populate(char *start)
{
	return madvise(start, WALSPEED_HUGE_PAGE, MADV_POPULATE_WRITE) == 0;
}

/*
 * Called wherever a process detaches from the main segment. The logger, for
 * one, outlives a crash and would keep the old memory.
 */
void
walspeed_shmem_unmap(void)
{
	for (; num_areas > 0; num_areas--)
	{
		const Area *area = &areas[num_areas - 1];

		munmap(area->start, area->size);
		if (area->fd >= 0)
			close(area->fd);
	}
}

static void
unmap_at_exit(int code, Datum arg)
{
	walspeed_shmem_unmap();
}

static void
remember_area(char *start, Size size, int fd)
{
	if (num_areas == MAX_AREAS)
		elog(FATAL, "too many areas of shared memory");
	if (num_areas == 0)
		on_shmem_exit(unmap_at_exit, 0);
	areas[num_areas++] = (Area)
	{
		start, size, fd
	};
}

void *
walspeed_shmem_map(const char *name, Size size)
{
	char	   *start = mmap(aligned_address(size), size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (start == MAP_FAILED)
		ereport(FATAL,
				errcode(ERRCODE_OUT_OF_MEMORY),
				errmsg("could not map %zu bytes of shared memory for \"%s\": %m", size, name),
				errhint("Free some memory, or reduce \"shared_buffers\"."));
	remember_area(start, size, -1);

	/* Transparent huge pages spare the TLB as the reserved ones would have. */
	if (huge_pages_status == HUGE_PAGES_ON && walspeed_shmem_may_collapse())
		for (Size done = 0; done + WALSPEED_HUGE_PAGE <= size; done += WALSPEED_HUGE_PAGE)
			if (!walspeed_shmem_collapse(start + done))
				break;
	return start;
}

/* Anonymous memory would count in full where the kernel does not overcommit. */
void *
walspeed_shmem_map_sparse(const char *name, Size size, int *fd)
{
	char	   *start = MAP_FAILED;

	*fd = memfd_create(name, MFD_CLOEXEC);
	if (*fd >= 0 && ftruncate(*fd, size) == 0)
		start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
	if (start == MAP_FAILED)
	{
		ereport(LOG,
				errcode(ERRCODE_OUT_OF_MEMORY),
				errmsg("could not map %zu bytes of shared memory for \"%s\": %m", size, name));
		if (*fd >= 0)
			close(*fd);
		return NULL;
	}

	/* A core dump would allocate all of it. */
	(void) madvise(start, size, MADV_DONTDUMP);
	remember_area(start, size, *fd);
	return start;
}
