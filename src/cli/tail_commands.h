/*-------------------------------------------------------------------------
 *
 * tail_commands.h
 *	  What the commands of pg_walspeed do about a standby's tail.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_TAIL_COMMANDS_H
#define WALSPEED_TAIL_COMMANDS_H

#include "catalog/pg_control.h"
#include "walspeed/cli/exit_status.h"

/*
 * These run in the data directory, with no server and no ring left. The first
 * two return WALSPEED_EXIT_CLEAR if there is no tail, or none any more.
 */
extern WalspeedExit walspeed_tail_status(const ControlFileData *control);
extern WalspeedExit walspeed_tail_drain(const ControlFileData *control, bool drop);

/* Gives up a tail that cannot be read. Returns false if there is none such. */
extern bool walspeed_tail_give_up(const ControlFileData *control);

#endif							/* WALSPEED_TAIL_COMMANDS_H */
