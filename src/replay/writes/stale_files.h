/*-------------------------------------------------------------------------
 *
 * stale_files.h
 *	  Has helpers close the files that redo has dropped.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_STALE_FILES_H
#define WALSPEED_REPLAY_STALE_FILES_H

#include "walspeed/core/shmem.h"

/* The functions are in seams.h. */
extern const WalspeedShmem walspeed_stale_files_shmem;

#endif							/* WALSPEED_REPLAY_STALE_FILES_H */
