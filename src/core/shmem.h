/*-------------------------------------------------------------------------
 *
 * shmem.h
 *	  walspeed's shared memory.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_SHMEM_H
#define WALSPEED_SHMEM_H

#include "walspeed/os/cpu.h"

/*
 * What one module keeps in shared memory. The module exports this, and
 * walspeed.c lists it, or the engine that it belongs to does.
 */
typedef struct WalspeedShmem
{
	/*
	 * Its structure in the main segment, if any, as pg_shmem_allocations
	 * shows it.
	 */
	const char *name;
	Size		size;

	/* The room for a further list that "init" creates. May be NULL. */
	Size		(*nested_size) (void);

	/*
	 * Runs in the postmaster or a standalone backend, and again after each
	 * crash. "memory" is the structure, zeroed, or NULL if there is none.
	 * Other processes inherit whatever pointers this sets.
	 */
	void		(*init) (void *memory);
} WalspeedShmem;

/* These take a list that ends with NULL. The second sets it up, in order. */
extern Size walspeed_shmem_total(const WalspeedShmem *const *list);
extern void walspeed_shmem_create(const WalspeedShmem *const *list);

/*
 * Maps a large area outside the main segment, for an "init" callback. The
 * memory is zeroed, and lasts as long as that segment. Failure is FATAL.
 */
extern void *walspeed_shmem_map(const char *name, Size size);

/*
 * Likewise, but the area takes no memory, and none is promised for it. Its user
 * must allocate each part in the file "*fd" before it touches that part, and can
 * give parts back there. On failure, this logs why and returns NULL.
 */
extern void *walspeed_shmem_map_sparse(const char *name, Size size, int *fd);

/* Whether shared memory may be made of transparent huge pages. */
extern bool walspeed_shmem_may_collapse(void);

/*
 * Faults in one aligned WALSPEED_HUGE_PAGE, as a huge page or as small ones.
 * Returns false with errno set.
 */
extern bool walspeed_shmem_collapse(char *start);
extern bool walspeed_shmem_populate(char *start);

#endif							/* WALSPEED_SHMEM_H */
