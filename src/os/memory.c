/*-------------------------------------------------------------------------
 *
 * memory.c
 *	  The memory that this process's server may use.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <unistd.h>

#include "walspeed/os/cgroup.h"
#include "walspeed/os/memory.h"

/* No limit is "max" in version 2, and a huge number in version 1. */
static int64
limit_of_group(const char *directory, bool version2)
{
	int64		bytes = WALSPEED_NO_LIMIT;

	walspeed_cgroup_read(directory, version2 ? "memory.max" : "memory.limit_in_bytes", &bytes, NULL);
	return bytes > 0 ? bytes : WALSPEED_NO_LIMIT;
}

int64
walspeed_memory_limit(const char *root)
{
	return walspeed_cgroup_limit(root, "memory", limit_of_group);
}

uint64
walspeed_memory_size(void)
{
	int64		physical = (int64) sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
	int64		limit = walspeed_memory_limit("");

	return Min(physical, limit);
}
