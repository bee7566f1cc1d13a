/*-------------------------------------------------------------------------
 *
 * replay.h
 *	  Faster replay.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_REPLAY_H
#define WALSPEED_REPLAY_REPLAY_H

#include "access/xlogdefs.h"

extern Size walspeed_replay_shmem_size(void);
extern void walspeed_replay_shmem_init(void);
extern int	walspeed_replay_helpers_of_a_kind(void);
extern void walspeed_replay_tick(int64 now_ns, XLogRecPtr lsn);

#endif							/* WALSPEED_REPLAY_REPLAY_H */
