/*-------------------------------------------------------------------------
 *
 * rebuild.h
 *	  Applies a chain to its page.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RESTART_REBUILD_H
#define WALSPEED_RESTART_REBUILD_H

#include "storage/buf_internals.h"
#include "storage/smgr.h"
#include "walspeed/replay/restart/chain_reader.h"

/* What a chain's records have done so far, beside changing the page. */
typedef struct WalspeedRebuildState
{
	WalspeedChainReader place;
	bool		page_taken;		/* a routine has asked for the page */
	bool		dirty;
	bool		has_free_space; /* a routine would have told the map */
	uint32		skipped;		/* records that found it empty */
} WalspeedRebuildState;

/* A page to which only the first records of its chain have been applied. */
typedef struct WalspeedPartialPage
{
	uint32		applied;		/* if 0, the rest is undefined */
	WalspeedRebuildState state;
	PGAlignedBlock contents;
} WalspeedPartialPage;

extern bool walspeed_rebuild(WalspeedChain *chain, SMgrRelation file, const BufferTag *tag,
							 const WalspeedPartialPage *head_start, Page page);
extern void walspeed_rebuild_part(WalspeedChain *chain, WalspeedPartialPage *partial, uint32 count);

#endif							/* WALSPEED_RESTART_REBUILD_H */
