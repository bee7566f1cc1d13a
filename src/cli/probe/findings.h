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

/* What the kernel says of the file system and its device. */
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

#define WALSPEED_PROBE_METHODS 11

/* Depth n has 2^n writes in flight. */
#define WALSPEED_PROBE_DEPTHS 4

#define WALSPEED_PROBE_ROUNDS 64

/*
 * One sample of everything, all taken within a fraction of a second. Whatever
 * else the storage was doing then has affected them alike.
 */
typedef struct WalspeedRound
{
	int64		method_ns[WALSPEED_PROBE_METHODS];	/* a lone write */
	int64		depth_ns[WALSPEED_PROBE_DEPTHS];	/* the mean of a pass */
	int64		depth_rate[WALSPEED_PROBE_DEPTHS];	/* its writes a second */
	double		others;			/* requests that other programs had in flight */
} WalspeedRound;

typedef struct WalspeedFindings
{
	WalspeedStorage storage;
	WalspeedDevice device;		/* as the server sees it */
	WalspeedMethod methods[WALSPEED_PROBE_METHODS];
	WalspeedMethod overlap_method;	/* the one that is timed at each depth */
	WalspeedRound rounds[WALSPEED_PROBE_ROUNDS];
	bool		incomplete;		/* time ran out */
} WalspeedFindings;

/* This is what stock uses by default, and the disk engine's only buffered choice. */
#define WALSPEED_STOCK_METHOD ((WalspeedMethod) {WALSPEED_SYNC_FDATASYNC, false})

/* The place of a method in the list, which must have it. */
static inline int
walspeed_method_index(const WalspeedFindings *findings, WalspeedMethod method)
{
	int			index = 0;

	while (!walspeed_method_equal(findings->methods[index], method))
		index++;
	return index;
}

static inline WalspeedFact
walspeed_fact(bool value)
{
	return value ? WALSPEED_YES : WALSPEED_NO;
}

#endif							/* WALSPEED_PROBE_FINDINGS_H */
