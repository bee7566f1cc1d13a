/*-------------------------------------------------------------------------
 *
 * batch_write.c
 *	  Several direct writes in flight from one process.
 *
 * PostgreSQL 18's AIO cannot write buffers. This uses Linux's older interface
 * instead of io_uring, because a killed process is not reaped until these writes
 * have ended. One that outlived it could land on top of the next recovery's.
 *
 *-------------------------------------------------------------------------
 */
#include "c.h"

#include <linux/aio_abi.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "walspeed/os/batch_write.h"

/* All of this is the calling process's own. */
static aio_context_t context;
static bool unavailable;

static struct iocb requests[WALSPEED_MAX_BATCH_WRITES];
static int	started;

/* The descriptor may be closed once this returns. */
bool
walspeed_batch_write_start(int fd, const void *src, Size size, uint64 offset, bool *succeeded)
{
	struct iocb *request = &requests[started];

	*succeeded = false;
	if (context == 0 && !unavailable)
		unavailable = syscall(SYS_io_setup, WALSPEED_MAX_BATCH_WRITES, &context) != 0;
	if (unavailable || started == WALSPEED_MAX_BATCH_WRITES)
		return false;

	memset(request, 0, sizeof(*request));
	request->aio_data = (uintptr_t) succeeded;
	request->aio_lio_opcode = IOCB_CMD_PWRITE;
	request->aio_fildes = fd;
	request->aio_buf = (uintptr_t) src;
	request->aio_nbytes = size;
	request->aio_offset = offset;
	if (syscall(SYS_io_submit, context, 1L, &request) != 1)
		return false;
	started++;
	return true;
}

void
walspeed_batch_write_wait(void)
{
	struct io_event events[WALSPEED_MAX_BATCH_WRITES];

	while (started > 0)
	{
		long		count = syscall(SYS_io_getevents, context, (long) started, (long) started, events, NULL);

		/* Nobody may go on while a write could still be in flight. */
		if (count < 0 && errno != EINTR)
			abort();
		for (int i = 0; i < count; i++, started--)
			*(bool *) (uintptr_t) events[i].data =
				events[i].res == (int64) ((struct iocb *) (uintptr_t) events[i].obj)->aio_nbytes;
	}
}
