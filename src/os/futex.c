/*-------------------------------------------------------------------------
 *
 * futex.c
 *	  Sleeping on a word of shared memory.
 *
 * Latches and semaphores take a system call for each process woken, and time out
 * in milliseconds at best. A futex releases a whole group with one call.
 *
 *-------------------------------------------------------------------------
 */
#include "c.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "portability/instr_time.h"
#include "walspeed/os/futex.h"

void
walspeed_futex_wait(pg_atomic_uint32 *word, uint32 seen, int64 timeout_ns)
{
	struct timespec timeout = {timeout_ns / NS_PER_S, timeout_ns % NS_PER_S};

	(void) syscall(SYS_futex, &word->value, FUTEX_WAIT, seen, timeout_ns > 0 ? &timeout : NULL);
}

void
walspeed_futex_wake(pg_atomic_uint32 *word, int sleepers)
{
	(void) syscall(SYS_futex, &word->value, FUTEX_WAKE, sleepers);
}
