/*-------------------------------------------------------------------------
 *
 * data_sync_walk.h
 *	  Syncs part of the data directory, by file or by file system.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_DATA_SYNC_WALK_H
#define WALSPEED_REPLAY_DATA_SYNC_WALK_H

#include "port/atomics.h"

/* File systems that have been synced whole since the crash. Any more are just synced again. */
typedef struct WalspeedSyncedDevices
{
	int			count;
	dev_t		devices[4];
	bool		syncfs_failed;	/* on any file system */
} WalspeedSyncedDevices;

/*
 * For the startup process, before redo. Syncs pg_wal, pg_control and the small
 * directories, and fills in "synced". Failures are only logged, as in stock.
 */
extern void walspeed_sync_for_redo(WalspeedSyncedDevices *synced);

/*
 * Syncs the rest, given the result of the above. Redo may create and drop files
 * meanwhile. What cannot be read or synced is logged, and "on_failure" is called.
 * *files_left follows the number of files that have yet to be synced one by one.
 */
extern void walspeed_sync_relations(const WalspeedSyncedDevices *synced, void (*on_failure) (void),
									pg_atomic_uint64 *files_left);

#endif							/* WALSPEED_REPLAY_DATA_SYNC_WALK_H */
