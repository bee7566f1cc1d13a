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

#endif							/* WALSPEED_REPLAY_DATA_SYNC_H */
