/*-------------------------------------------------------------------------
 *
 * storage_access.c
 *	  The relations that storage.c has let skip WAL.
 *
 * This file is included at the end of storage.c, not compiled on its own.
 *
 *-------------------------------------------------------------------------
 */
#include "walspeed/skip/storage_access.h"

WalspeedPendingSync *
walspeed_storage_pending_syncs(int *count)
{
	WalspeedPendingSync *all = palloc_array(WalspeedPendingSync, hash_get_num_entries(pendingSyncHash));
	HASH_SEQ_STATUS status;
	PendingRelSync *entry;

	*count = 0;
	hash_seq_init(&status, pendingSyncHash);
	while ((entry = hash_seq_search(&status)) != NULL)
	{
		all[*count].locator = entry->rlocator;
		all[*count].truncated = entry->is_truncated;
		(*count)++;
	}
	return all;
}
