/*-------------------------------------------------------------------------
 *
 * clock.h
 *	  The monotonic clock.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_CLOCK_H
#define WALSPEED_CLOCK_H

#include "portability/instr_time.h"

static inline int64
walspeed_now_ns(void)
{
	instr_time	now;

	INSTR_TIME_SET_CURRENT(now);
	return INSTR_TIME_GET_NANOSEC(now);
}

#endif							/* WALSPEED_CLOCK_H */
