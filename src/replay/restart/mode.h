/*-------------------------------------------------------------------------
 *
 * mode.h
 *	  Decides how the server recovers from a crash.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RESTART_MODE_H
#define WALSPEED_RESTART_MODE_H

#include "catalog/pg_control.h"
#include "walspeed/core/settings.h"
#include "walspeed/core/shmem.h"

extern const WalspeedShmem walspeed_restart_mode_shmem;

/* For the startup process. The mode in force is in walspeed_replay_stats. */
extern void walspeed_restart_choose(const ControlFileData *control, DBState state_found);
extern void walspeed_restart_confirm(const ControlFileData *control, uint64 wal_bytes);
extern void walspeed_restart_stay_closed(WalspeedRestart at_most, const char *reason);

#endif							/* WALSPEED_RESTART_MODE_H */
