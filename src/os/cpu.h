/*-------------------------------------------------------------------------
 *
 * cpu.h
 *	  The processors that this process may use.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_CPU_H
#define WALSPEED_CPU_H

/* The smallest huge page: one entry of a page table's second level maps it. */
#define WALSPEED_HUGE_PAGE ((uintptr_t) 2 * 1024 * 1024)

/* The lower of the affinity mask and the quota. Reads several files. */
extern int	walspeed_cpu_count(void);

/*
 * The lowest quota of this process's control groups and their ancestors, rounded
 * up to whole processors, or INT_MAX. "root" goes before every path, for tests.
 */
extern int	walspeed_cpu_quota(const char *root);

/* Has the kernel taken the processor from this process since the last call? */
extern bool walspeed_cpu_was_contended(void);

#endif							/* WALSPEED_CPU_H */
