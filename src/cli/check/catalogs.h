/*-------------------------------------------------------------------------
 *
 * catalogs.h
 *	  Asks the running server what its databases use.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_CHECK_CATALOGS_H
#define WALSPEED_CHECK_CATALOGS_H

#include "walspeed/cli/check/outcome.h"

/*
 * Writes the preflight's facts to a file. Exits if it cannot connect to that
 * directory's server as a superuser. Returns false, having added a blocker, if
 * it could not read some database.
 */
extern bool walspeed_catalogs_read(const char *data_directory, const char *connection,
								   FILE *facts, WalspeedOutcome *outcome);

#endif							/* WALSPEED_CHECK_CATALOGS_H */
