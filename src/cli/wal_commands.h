/*-------------------------------------------------------------------------
 *
 * wal_commands.h
 *	  What the commands of pg_walspeed do about the end of WAL.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_WAL_COMMANDS_H
#define WALSPEED_WAL_COMMANDS_H

#include "catalog/pg_control.h"
#include "walspeed/cli/exit_status.h"

/*
 * These run in the data directory of a stopped server, when no ring is left to
 * drain. walspeed_wal_status() prints only if WAL is damaged.
 */
extern WalspeedExit walspeed_wal_status(const ControlFileData *control);
extern WalspeedExit walspeed_wal_erase_stale(const ControlFileData *control);

/* Returns whether anything is given up. With "ring_lost", that is so already. */
extern bool walspeed_wal_give_up(const ControlFileData *control, bool ring_lost);

#endif							/* WALSPEED_WAL_COMMANDS_H */
