/*-------------------------------------------------------------------------
 *
 * cgroup.h
 *	  The limits of this process's control groups.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_CGROUP_H
#define WALSPEED_CGROUP_H

#define WALSPEED_NO_LIMIT PG_INT64_MAX

/* Returns the limit that the group in this directory sets. */
typedef int64 (*WalspeedGroupLimit) (const char *directory, bool version2);

/*
 * The lowest limit of this process's groups and their ancestors under that
 * controller. "root" goes before every path, for tests.
 */
extern int64 walspeed_cgroup_limit(const char *root, const char *controller, WalspeedGroupLimit limit_of);

/* Reads up to two numbers, and leaves alone what is missing or is not one. */
extern void walspeed_cgroup_read(const char *directory, const char *name, int64 *first, int64 *second);

#endif							/* WALSPEED_CGROUP_H */
