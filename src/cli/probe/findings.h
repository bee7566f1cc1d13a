/*-------------------------------------------------------------------------
 *
 * findings.h
 *	  What the probe learns about a directory's storage.
 *
 * A number that is 0, or a string that is empty, is unknown or was not measured.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_PROBE_FINDINGS_H
#define WALSPEED_PROBE_FINDINGS_H

#include "walspeed/os/sync_method.h"

typedef enum WalspeedFact
{
	WALSPEED_UNKNOWN = 0,
	WALSPEED_NO,
	WALSPEED_YES,
} WalspeedFact;

/* What the kernel says. */
typedef struct WalspeedStorage
{
	char		file_system[64];
	char		device[64];
	bool		in_memory;
	bool		flushes_disabled;	/* by a mount option */
	bool		dax;
	WalspeedFact caches_persist;	/* eADR; known only where libpmem is in
									 * use */
	char		libpmem_problem[256];	/* why it cannot be used on DAX */
	WalspeedFact volatile_cache;
	WalspeedFact fua;
	int			logical_block;
	int			physical_block;
	int			file_system_block;
} WalspeedStorage;

typedef struct WalspeedOverlap
{
	int			in_flight;
	int64		latency_ns;		/* a mean, where a method's is a median */
	int64		writes_per_second;
} WalspeedOverlap;

#define WALSPEED_PROBE_METHODS 11
#define WALSPEED_PROBE_DEPTHS 4

typedef struct WalspeedFindings
{
	WalspeedStorage storage;
	WalspeedDevice device;		/* as the server sees it */
	WalspeedTrial methods[WALSPEED_PROBE_METHODS];
	WalspeedTrial chosen;		/* what the disk engine would use */
	bool		too_slow_for_startup;	/* so that is not chosen by
										 * measurement */
	WalspeedOverlap overlap[WALSPEED_PROBE_DEPTHS]; /* of the chosen method */
	bool		overlap_pays;	/* as the disk engine would judge */
	bool		incomplete;		/* time ran out */
} WalspeedFindings;

static inline WalspeedFact
walspeed_fact(bool value)
{
	return value ? WALSPEED_YES : WALSPEED_NO;
}

#endif							/* WALSPEED_PROBE_FINDINGS_H */
