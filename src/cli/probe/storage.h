/*-------------------------------------------------------------------------
 *
 * storage.h
 *	  What the kernel says of the storage under a file.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_PROBE_STORAGE_H
#define WALSPEED_PROBE_STORAGE_H

#include "walspeed/cli/probe/findings.h"

/* The file must be open for reading and writing. On DAX, this loads libpmem. */
extern WalspeedStorage walspeed_storage_describe(int fd);

/* Counts the device's requests from all programs at this moment, or 0 if it does not say. */
extern int	walspeed_storage_requests_in_flight(const WalspeedStorage *storage);

#endif							/* WALSPEED_PROBE_STORAGE_H */
