/*-------------------------------------------------------------------------
 *
 * check.h
 *	  "pg_walspeed check".
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_CHECK_H
#define WALSPEED_CHECK_H

#include "walspeed/cli/exit_status.h"

/* "connection" is what -d gave, or NULL. Exits if it cannot check. */
extern WalspeedExit walspeed_check(const char *argv0, const char *directory, const char *connection, bool json);

#endif							/* WALSPEED_CHECK_H */
