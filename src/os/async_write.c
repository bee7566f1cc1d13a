/*-------------------------------------------------------------------------
 *
 * async_write.c
 *	  Direct writes that go on while their process does something else.
 *
 * This is Linux's own AIO. io_uring would do the same, but container runtimes
 * forbid it by default, and so do some distributions. AIO is asynchronous only
 * for direct I/O, which is all that is asked of it here.
 *
 * Each write carries its own flush and its own result, so one write's failure
 * cannot be reported to another. A process does not finish exiting until its
 * writes have ended, so none can land after its successor has read the file.
 *
 *-------------------------------------------------------------------------
 */
#include "c.h"

#include <linux/aio_abi.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "walspeed/os/async_write.h"

bool
walspeed_async_open(WalspeedAsyncQueue *queue, int depth)
{
	aio_context_t context = 0;

	if (syscall(SYS_io_setup, depth, &context) != 0)
		return false;
	queue->context = context;
	queue->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE);
	return queue->event_fd >= 0;
}

bool
walspeed_async_write(const WalspeedAsyncQueue *queue, int tag, int fd, WalspeedSync sync,
					 const void *data, size_t size, off_t offset)
{
	struct iocb request = {
		.aio_data = tag,
		.aio_lio_opcode = IOCB_CMD_PWRITE,
		.aio_fildes = fd,
		.aio_buf = (uintptr_t) data,
		.aio_nbytes = size,
		.aio_offset = offset,
		.aio_flags = IOCB_FLAG_RESFD,
		.aio_resfd = queue->event_fd,
	};
	struct iocb *requests = &request;

	/*
	 * The request names its own flush, whatever flags the file was opened
	 * with.
	 */
	if (sync == WALSPEED_SYNC_FSYNC || sync == WALSPEED_SYNC_OPEN_SYNC)
		request.aio_rw_flags = RWF_SYNC;
	else if (sync != WALSPEED_SYNC_NONE && sync != WALSPEED_SYNC_OPEN_DIRECT)
		request.aio_rw_flags = RWF_DSYNC;
	return syscall(SYS_io_submit, queue->context, 1L, &requests) == 1;
}

int
walspeed_async_collect(const WalspeedAsyncQueue *queue, bool waits, WalspeedAsyncResult *result)
{
	struct pollfd readable = {.fd = queue->event_fd,.events = POLLIN};
	struct io_event event;
	eventfd_t	one;

	/* The kernel counts an event only after it has queued it. */
	while (eventfd_read(queue->event_fd, &one) != 0)
	{
		if (errno != EAGAIN)
			return -1;
		if (!waits)
			return 0;
		if (poll(&readable, 1, -1) < 0 && errno != EINTR)
			return -1;
	}
	while (syscall(SYS_io_getevents, queue->context, 1L, 1L, &event, NULL) != 1)
		if (errno != EINTR)
			return -1;
	result->tag = event.data;
	result->result = event.res;
	return 1;
}
