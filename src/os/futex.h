/*-------------------------------------------------------------------------
 *
 * futex.h
 *	  Sleeping on a word of shared memory.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_FUTEX_H
#define WALSPEED_FUTEX_H

#include "port/atomics.h"

/*
 * Sleeps if *word is still "seen"; the kernel tests that and sleeps
 * atomically. It may return early, so the caller checks its condition again. A
 * timeout of 0 is none. It serves no interrupts, and is safe in a critical
 * section.
 */
extern void walspeed_futex_wait(pg_atomic_uint32 *word, uint32 seen, int64 timeout_ns);

/* The caller has changed *word, so that nobody falls asleep after this. */
extern void walspeed_futex_wake(pg_atomic_uint32 *word, int sleepers);

#endif							/* WALSPEED_FUTEX_H */
