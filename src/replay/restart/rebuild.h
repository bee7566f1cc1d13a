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
#include "walspeed/replay/restart/chains.h"

extern bool walspeed_rebuild(WalspeedChain *chain, SMgrRelation file, const BufferTag *tag, Page page);

#endif							/* WALSPEED_RESTART_REBUILD_H */
