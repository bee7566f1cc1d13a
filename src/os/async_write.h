/*-------------------------------------------------------------------------
 *
 * async_write.h
 *	  Direct writes that go on while their process does something else.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_ASYNC_WRITE_H
#define WALSPEED_ASYNC_WRITE_H

#include "walspeed/os/sync_method.h"

/* It belongs to one process, and lasts until that exits. */
typedef struct WalspeedAsyncQueue
{
	unsigned long context;
	int			event_fd;		/* readable while an ended write is
								 * uncollected */
} WalspeedAsyncQueue;

typedef struct WalspeedAsyncResult
{
	int			tag;
	int64		result;			/* the bytes written, or minus an errno */
} WalspeedAsyncResult;

/* The first two return false, and the third -1, with errno set. */

/* Makes a queue for that many writes at once. */
extern bool walspeed_async_open(WalspeedAsyncQueue *queue, int depth);

/*
 * Begins a write to a file that is open for direct I/O. It ends once it is
 * durable by that method. The data must stay in place until then.
 */
extern bool walspeed_async_write(const WalspeedAsyncQueue *queue, int tag, int fd, WalspeedSync sync,
								 const void *data, size_t size, off_t offset);

/* Collects one write that has ended. Returns 1, or 0 if there is none and "waits" is false. */
extern int	walspeed_async_collect(const WalspeedAsyncQueue *queue, bool waits, WalspeedAsyncResult *result);

#endif							/* WALSPEED_ASYNC_WRITE_H */
