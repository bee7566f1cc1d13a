/*-------------------------------------------------------------------------
 *
 * prealloc_policy.c
 *	  How many segments to keep ready. Pure arithmetic.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <limits.h>

#include "walspeed/commit/segments/prealloc_policy.h"

#define MEGABYTE UINT64CONST(1048576)

/* A burst counts for this long; a shorter sample is spread over it. */
#define RATE_PERIOD_MS 1000

#define MIN_POLL_MS 100
#define POLLS_A_SEGMENT 8

uint64
walspeed_prealloc_rate(uint64 rate, uint64 bytes, uint64 elapsed_ms)
{
	if (elapsed_ms >= RATE_PERIOD_MS)
		return bytes * 1000 / elapsed_ms;
	return (rate * (RATE_PERIOD_MS - elapsed_ms) + bytes * 1000) / RATE_PERIOD_MS;
}

uint64
walspeed_prealloc_segments(int setting_mb, uint64 rate, uint64 segment_size)
{
	if (setting_mb >= 0)
		return (setting_mb * MEGABYTE + segment_size - 1) / segment_size;

	/* One for a burst out of the blue, and a second's worth. */
	return 1 + (rate + segment_size / 2) / segment_size;
}

long
walspeed_prealloc_poll_ms(uint64 rate, uint64 segment_size)
{
	if (rate == 0)
		return LONG_MAX;
	return Min(Max(segment_size * 1000 / POLLS_A_SEGMENT / rate, MIN_POLL_MS), LONG_MAX);
}

uint64
walspeed_prealloc_reserve(uint64 volume_size, uint64 segment_size)
{
	return Max(4 * segment_size, Min(volume_size / 10, 1024 * MEGABYTE));
}
