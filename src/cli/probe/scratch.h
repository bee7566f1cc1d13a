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
	char		path[64];		/* relative to the probed directory */
	bool		named;			/* the file has a name to be removed */
} WalspeedScratch;

/*
 * Creates the file in the working directory. Returns a descriptor, or -1 with
 * errno set. From then on, a signal that asks this process to end removes it.
 */
extern int	walspeed_scratch_create(WalspeedScratch *scratch);

/* This is safe in a signal handler, and does nothing the second time. */
extern void walspeed_scratch_remove(WalspeedScratch *scratch);

#endif							/* WALSPEED_PROBE_SCRATCH_H */
