/*-------------------------------------------------------------------------
 *
 * storage_access.h
 *	  The relations that storage.c has let skip WAL.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_STORAGE_ACCESS_H
#define WALSPEED_STORAGE_ACCESS_H

#include "storage/relfilelocator.h"

typedef struct WalspeedPendingSync
{
	RelFileLocator locator;
	bool		truncated;
} WalspeedPendingSync;

/*
 * Returns a palloc'd array. Call this only within smgrDoPendingSyncs(), which has
 * checked that the list exists, and has taken out what the commit will drop.
 */
extern WalspeedPendingSync *walspeed_storage_pending_syncs(int *count);

#endif							/* WALSPEED_STORAGE_ACCESS_H */
