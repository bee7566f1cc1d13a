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

/*
 * The medium of pg_wal under the mapped engine, or of the ring under the ring
 * engine. The postmaster settles it, and other processes inherit it.
 */
extern WalspeedMedium walspeed_medium;

/* Is pg_wal on DAX, and libpmem at hand? If not, "why_not" may say more. */
extern bool walspeed_medium_wal_is_pmem(const char **why_not);

/*
 * For an engine's examine callback. These set walspeed_medium to that of
 * pg_wal, or of a file that is open for writing, and load libpmem if it is
 * needed. Failure is FATAL.
 */
extern void walspeed_medium_settle_on_wal(void);
extern void walspeed_medium_settle(int fd, const char *path);

/*
 * Under emulation, tries to give a file huge pages, and to that end the size
 * that it is meant to have. What it holds stays, and holes may remain.
 */
extern void walspeed_medium_emulate_extents(int fd, uint64 size);

/* Constant text, for the view and for the log. */
extern const char *walspeed_medium_name(void);
extern const char *walspeed_medium_describe_pmem(void);

/* At startup, logs whatever about the medium an operator might not expect. */
extern void walspeed_medium_warn(void);

#endif							/* WALSPEED_MEDIUM_H */
