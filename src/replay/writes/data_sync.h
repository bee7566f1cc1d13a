/*-------------------------------------------------------------------------
 *
 * data_sync.h
 *	  Syncs the data directory after a crash, while redo runs.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_DATA_SYNC_H
#define WALSPEED_REPLAY_DATA_SYNC_H

#include "walspeed/core/shmem.h"

/* The rest is in seams.h. */

extern const WalspeedShmem walspeed_data_sync_shmem;

/* Any process may ask roughly how many files have yet to be synced one by one. */
extern uint64 walspeed_data_sync_files_left(void);

#endif							/* WALSPEED_REPLAY_DATA_SYNC_H */
