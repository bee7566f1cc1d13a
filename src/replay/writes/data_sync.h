/*-------------------------------------------------------------------------
 *
 * data_sync.h
 *	  Syncs the data directory after a crash, while redo runs.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_DATA_SYNC_H
#define WALSPEED_REPLAY_DATA_SYNC_H

/* The rest is in seams.h. */
extern Size walspeed_data_sync_shmem_size(void);
extern void walspeed_data_sync_shmem_init(void);

#endif							/* WALSPEED_REPLAY_DATA_SYNC_H */
