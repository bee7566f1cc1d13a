/*-------------------------------------------------------------------------
 *
 * pmem.h
 *	  Mapping persistent memory, and making stores to it durable.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_PMEM_H
#define WALSPEED_PMEM_H

#include "walspeed/os/cpu.h"

typedef enum WalspeedMedium
{
	WALSPEED_MEDIUM_BLOCK,		/* durable only through the kernel */
	WALSPEED_MEDIUM_PMEM,		/* DAX with MAP_SYNC */
	WALSPEED_MEDIUM_EMULATED,	/* tmpfs, treated as if it were */
} WalspeedMedium;

#define WALSPEED_CACHE_LINE 64

/*
 * Private to one process. It must stay at one address while it is mapped,
 * being in a list.
 */
typedef struct WalspeedMapping
{
	char	   *base;			/* NULL if not mapped */
	uint64		offset;			/* of "base", in the file */
	Size		size;
	WalspeedMedium medium;
	char		path[MAXPGPATH];
	int			shadow_fd;		/* the simulator's */
	struct WalspeedMapping *next;
} WalspeedMapping;

/* The first needs a file that is open for writing. */
extern bool walspeed_pmem_is_dax(int fd);
extern bool walspeed_pmem_is_tmpfs(int fd);

/*
 * Needed before any flush, here or in a parent process. Returns NULL, or why
 * libpmem cannot be used.
 */
extern const char *walspeed_pmem_load(void);

/* The environment variables that would have weakened durability, or "". */
extern const char *walspeed_pmem_ignored(void);

/* Does the platform flush processor caches when the power fails (eADR)? */
extern bool walspeed_pmem_caches_persist(void);

/*
 * Returns false, with errno set, on failure. A file that turns out not to be on
 * DAX is mapped as WALSPEED_MEDIUM_BLOCK. "offset" is on a huge page boundary.
 */
extern bool walspeed_pmem_map(WalspeedMapping *mapping, int fd, const char *path,
							  uint64 offset, Size size, WalspeedMedium medium);
extern void walspeed_pmem_unmap(WalspeedMapping *mapping);

/* Builds page tables now, to spare later stores the faults. */
extern void walspeed_pmem_fault_in(const WalspeedMapping *mapping, char *start, Size size);

/*
 * What is flushed or copied is durable only once the same process has called
 * walspeed_pmem_store_fence(). None of this makes a WALSPEED_MEDIUM_BLOCK
 * mapping durable; that takes msync().
 */
extern void walspeed_pmem_flush(const WalspeedMapping *mapping, const char *start, Size size);
extern void walspeed_pmem_copy(const WalspeedMapping *mapping, char *dst, const char *src, Size size);
extern void walspeed_pmem_store_fence(void);

#endif							/* WALSPEED_PMEM_H */
