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

/* fd is open for reading and writing. On DAX, this loads libpmem. */
extern WalspeedStorage walspeed_storage_describe(int fd);

#endif							/* WALSPEED_PROBE_STORAGE_H */
