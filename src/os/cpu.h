/*-------------------------------------------------------------------------
 *
 * cpu.h
 *	  The processors that this process may use.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_CPU_H
#define WALSPEED_CPU_H

#include <sched.h>
#include <unistd.h>

static inline int
walspeed_cpu_count(void)
{
	cpu_set_t	allowed;

	if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0)
		return CPU_COUNT(&allowed);
	return Max(1, sysconf(_SC_NPROCESSORS_ONLN));
}

#endif							/* WALSPEED_CPU_H */
