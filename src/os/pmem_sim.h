/*-------------------------------------------------------------------------
 *
 * pmem_sim.h
 *	  Records, in test builds, what a power cut would surely leave.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_PMEM_SIM_H
#define WALSPEED_PMEM_SIM_H

#include "walspeed/os/pmem.h"

#ifdef USE_INJECTION_POINTS

/* Where the shadows are kept. NULL or "" turns the simulator off. */
extern char *walspeed_pmem_sim_directory;

/* Every file has been synced. */
extern void walspeed_pmem_sim_reset(void);

/* The file is durable as it stands; from now on only what is reported here is. */
extern void walspeed_pmem_sim_track(int fd);

/* This range was written and synced through the kernel. */
extern void walspeed_pmem_sim_synced(int fd, uint64 offset, uint64 size);

/* For pmem.c. */
extern void walspeed_pmem_sim_mapped(WalspeedMapping *mapping, int fd);
extern void walspeed_pmem_sim_unmapped(const WalspeedMapping *mapping);
extern void walspeed_pmem_sim_flushed(const WalspeedMapping *mapping, const char *start, Size size);
extern void walspeed_pmem_sim_store_fenced(void);

#else

#define walspeed_pmem_sim_reset() ((void) 0)
#define walspeed_pmem_sim_track(fd) ((void) 0)
#define walspeed_pmem_sim_synced(fd, offset, size) ((void) 0)
#define walspeed_pmem_sim_mapped(mapping, fd) ((void) 0)
#define walspeed_pmem_sim_unmapped(mapping) ((void) 0)
#define walspeed_pmem_sim_flushed(mapping, start, size) ((void) 0)
#define walspeed_pmem_sim_store_fenced() ((void) 0)

#endif

#endif							/* WALSPEED_PMEM_SIM_H */
