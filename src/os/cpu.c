/*-------------------------------------------------------------------------
 *
 * cpu.c
 *	  The processors that this process may use.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <limits.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include "walspeed/os/cgroup.h"
#include "walspeed/os/cpu.h"

/* No limit is "max" in version 2, and -1 in version 1. */
static int64
quota_of_group(const char *directory, bool version2)
{
	int64		quota_us = 0;
	int64		period_us = 0;

	if (version2)
		walspeed_cgroup_read(directory, "cpu.max", &quota_us, &period_us);
	else
	{
		walspeed_cgroup_read(directory, "cpu.cfs_quota_us", &quota_us, NULL);
		walspeed_cgroup_read(directory, "cpu.cfs_period_us", &period_us, NULL);
	}
	if (quota_us <= 0 || period_us <= 0)
		return WALSPEED_NO_LIMIT;
	return (quota_us - 1) / period_us + 1;
}

int
walspeed_cpu_quota(const char *root)
{
	int64		quota = walspeed_cgroup_limit(root, "cpu", quota_of_group);

	return Min(quota, INT_MAX);
}

int
walspeed_cpu_count(void)
{
	int			quota = walspeed_cpu_quota("");
	cpu_set_t	allowed;
	long		count;

	/* It fails on a machine with more processors than the set can hold. */
	if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0)
		count = CPU_COUNT(&allowed);
	else
		count = sysconf(_SC_NPROCESSORS_ONLN);
	return Max(1, Min(count, quota));
}

bool
walspeed_cpu_was_contended(void)
{
	static long preemptions;
	long		before = preemptions;
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	preemptions = usage.ru_nivcsw;
	return preemptions != before;
}
