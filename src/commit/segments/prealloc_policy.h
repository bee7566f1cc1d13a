/*-------------------------------------------------------------------------
 *
 * prealloc_policy.h
 *	  How many segments to keep ready. Pure arithmetic.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_PREALLOC_POLICY_H
#define WALSPEED_PREALLOC_POLICY_H

/* The rate of writing, in bytes a second, after "bytes" more in elapsed_ms. */
extern uint64 walspeed_prealloc_rate(uint64 rate, uint64 bytes, uint64 elapsed_ms);

/* Segments wanted after the current one. setting_mb is walspeed.preallocate. */
extern uint64 walspeed_prealloc_segments(int setting_mb, uint64 rate, uint64 segment_size);

/* How soon to measure that rate again, or LONG_MAX. */
extern long walspeed_prealloc_poll_ms(uint64 rate, uint64 segment_size);

/* Free space that spare segments must leave alone, on a volume of this size. */
extern uint64 walspeed_prealloc_reserve(uint64 volume_size, uint64 segment_size);

#endif							/* WALSPEED_PREALLOC_POLICY_H */
