/*-------------------------------------------------------------------------
 *
 * ring_commands.h
 *	  The commands of pg_walspeed that act on a ring.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RING_COMMANDS_H
#define WALSPEED_RING_COMMANDS_H

#include "catalog/pg_control.h"
#include "walspeed/cli/exit_status.h"

/* These run in the data directory. ring_path is absolute, or NULL for the fence's ring. */
extern WalspeedExit walspeed_status(const char *ring_path);
extern WalspeedExit walspeed_drain(const char *ring_path);
extern WalspeedExit walspeed_discard(const char *ring_path);

#endif							/* WALSPEED_RING_COMMANDS_H */
