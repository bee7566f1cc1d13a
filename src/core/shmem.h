/*-------------------------------------------------------------------------
 *
 * shmem.h
 *	  Shared memory outside PostgreSQL's main segment.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_SHMEM_H
#define WALSPEED_SHMEM_H

/* In the postmaster, beside ShmemInitStruct(). The memory is zeroed, and lasts as long. */
extern void *walspeed_shmem_map(const char *name, Size size);

/* Whether shared memory may be made of transparent huge pages. */
extern bool walspeed_shmem_may_collapse(void);

/*
 * Faults in one aligned WALSPEED_HUGE_PAGE, as a huge page or as small ones.
 * Returns false with errno set.
 */
extern bool walspeed_shmem_collapse(char *start);
extern bool walspeed_shmem_populate(char *start);

#define WALSPEED_HUGE_PAGE ((uintptr_t) 2 * 1024 * 1024)

#endif							/* WALSPEED_SHMEM_H */
