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

typedef struct WalspeedOptions
{
	const char *ring_path;		/* absolute, or NULL for the fence's ring */
	bool		drop_tail;
} WalspeedOptions;

/* These run in the data directory. */
extern WalspeedExit walspeed_status(const WalspeedOptions *options);
extern WalspeedExit walspeed_drain(const WalspeedOptions *options);
extern WalspeedExit walspeed_discard(const WalspeedOptions *options);

#endif							/* WALSPEED_RING_COMMANDS_H */
