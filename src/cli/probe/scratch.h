/*-------------------------------------------------------------------------
 *
 * scratch.h
 *	  The one file that the probe writes.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_PROBE_SCRATCH_H
#define WALSPEED_PROBE_SCRATCH_H

typedef struct WalspeedScratch
{
	char		path[64];		/* opens it again, from its directory */
	bool		named;			/* it must be removed */
} WalspeedScratch;

/*
 * Creates it in the working directory. Returns a descriptor, or -1 with errno
 * set. From then on, a signal that asks this process to end removes it.
 */
extern int	walspeed_scratch_create(WalspeedScratch *scratch);

extern void walspeed_scratch_remove(WalspeedScratch *scratch);

#endif							/* WALSPEED_PROBE_SCRATCH_H */
