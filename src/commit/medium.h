/*-------------------------------------------------------------------------
 *
 * medium.h
 *	  What kind of storage commits go to.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_MEDIUM_H
#define WALSPEED_MEDIUM_H

#include "walspeed/os/pmem.h"

/* Settled in the postmaster, and inherited. */
extern WalspeedMedium walspeed_medium;

/* Is pg_wal on DAX, and libpmem at hand? If not, "why_not" may say more. */
extern bool walspeed_medium_wal_is_pmem(const char **why_not);

/* Sets walspeed_medium to that of pg_wal, or of a file that is open for writing. */
extern void walspeed_medium_settle_on_wal(void);
extern void walspeed_medium_settle(int fd, const char *path);

extern const char *walspeed_medium_name(void);
extern const char *walspeed_medium_describe_pmem(void);
extern void walspeed_medium_warn(void);

#endif							/* WALSPEED_MEDIUM_H */
