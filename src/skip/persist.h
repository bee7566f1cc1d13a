/*-------------------------------------------------------------------------
 *
 * persist.h
 *	  The two ways to make durable a relation that has skipped WAL.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_PERSIST_H
#define WALSPEED_PERSIST_H

#include "storage/smgr.h"
#include "walspeed/pool/census.h"
#include "walspeed/skip/skip_policy.h"

/* A relation that this transaction created or rewrote, as it is at commit. */
typedef struct WalspeedNewRel
{
	SMgrRelation smgr;
	BlockNumber nblocks[MAX_FORKNUM + 1];	/* InvalidBlockNumber if no fork */
	WalspeedResidence residence;
	WalspeedBulk bulk;
	bool		truncated;

	/* The plan. Without a sync, all of its blocks must be logged. */
	bool		sync;
	uint64		log_blocks;
} WalspeedNewRel;

/*
 * For skip.c, at commit. Fills in all but the plan. The result holds while the
 * relation is not changed, and "smgr" until the transaction ends.
 */
extern void walspeed_persist_survey(WalspeedNewRel *rel, RelFileLocator locator, bool truncated);

/*
 * These carry out the plans, and the caller must hold no buffer lock. What the first
 * has synced is durable, and it adds the time of each WalspeedSkipPhase to step_us.
 * What the second has logged is durable only once the commit record is flushed.
 */
extern void walspeed_persist_sync(const WalspeedNewRel *rels, int nrels, double *step_us);
extern void walspeed_persist_log(const WalspeedNewRel *rels, int nrels);

#endif							/* WALSPEED_PERSIST_H */
