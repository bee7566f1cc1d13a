/*-------------------------------------------------------------------------
 *
 * salvage.h
 *	  Keeps a copy of stale records before they are erased.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_SALVAGE_H
#define WALSPEED_SALVAGE_H

#include "walspeed/commit/stale/stale_page.h"

/* Durably saves WAL from its last valid record to "upto"; returns the directory. */
extern char *walspeed_salvage(const WalspeedWalEnd *wal, XLogRecPtr upto);

#endif							/* WALSPEED_SALVAGE_H */
