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

/* Only for use within smgrDoPendingSyncs(). The array is palloc'd. */
extern WalspeedPendingSync *walspeed_storage_pending_syncs(int *count);

#endif							/* WALSPEED_STORAGE_ACCESS_H */
