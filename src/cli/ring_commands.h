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

/* Scripts rely on these. */
typedef enum WalspeedExit
{
	WALSPEED_EXIT_CLEAR = 0,
	WALSPEED_EXIT_ERROR = 1,
	WALSPEED_EXIT_NEEDS_DRAIN = 2,
	WALSPEED_EXIT_RUNNING = 3,
	WALSPEED_EXIT_UNUSABLE = 4,
} WalspeedExit;

/* These run in the data directory. ring_path is absolute, or NULL for the fence's ring. */
extern WalspeedExit walspeed_status(const char *ring_path);
extern WalspeedExit walspeed_drain(const char *ring_path);
extern WalspeedExit walspeed_discard(const char *ring_path);

#endif							/* WALSPEED_RING_COMMANDS_H */
