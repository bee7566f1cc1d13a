/*-------------------------------------------------------------------------
 *
 * async.c
 *	  Speculative reads into shared buffers.
 *
 * A read is started and our pin dropped at once: redo needs pages unpinned, for
 * cleanup locks and for drops, and the I/O has a pin of its own. The read is
 * quiet. If it fails, or the page does not verify, the buffer just stays invalid,
 * and redo reads it again in its own mode and with PostgreSQL's own errors. So a
 * speculative read cannot change a result.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "quiet_read.h"
#include "storage/aio.h"
#include "storage/bufmgr.h"
#include "walspeed/core/injection.h"
#include "walspeed/replay/reads/async.h"
#include "walspeed/replay/stats.h"
#include "walspeed/seams.h"

#define MAX_READS 256

typedef struct Read
{
	ReadBuffersOperation operation;
	Buffer		buffer;
} Read;

/*
 * The startup process's queue of reads. The I/O writes its result here, so an
 * element is reused only after its wait.
 */
static Read reads[MAX_READS];
static uint64 started;
static uint64 finished;

/*
 * Returns how many reads may be in flight. Each pins a buffer, and queries
 * need some too.
 */
int
walspeed_async_capacity(void)
{
	return Min(Min(io_max_concurrency, NBuffers / 8), MAX_READS);
}

/*
 * reads.c calls this to start a read. The block must exist, because in
 * recovery a read past the end creates segments.
 *
 * *buffer is set to the page's buffer, which is not pinned and so only a
 * guess. Returns false if the page needed no read. After true, the caller
 * owes one call of walspeed_async_finish_oldest().
 */
bool
walspeed_async_start(SMgrRelation file, ForkNumber fork, BlockNumber block, Buffer *buffer)
{
	Read	   *read = &reads[started % MAX_READS];
	bool		in_flight;

	Assert(started - finished < MAX_READS);
	read->operation = (ReadBuffersOperation)
	{
		.smgr = file,
			.persistence = RELPERSISTENCE_PERMANENT,
			.forknum = fork,
	};
	in_flight = StartReadBuffer(&read->operation, &read->buffer, block, READ_BUFFERS_QUIETLY);
	ReleaseBuffer(read->buffer);
	*buffer = read->buffer;
	if (!in_flight)
		return false;
	started++;

	/* This lets a test be sure that the read comes before the next record. */
	if (WALSPEED_INJECTED("read-ahead-finishes-at-once"))
		pgaio_wref_wait(&read->operation.io_wref);
	return true;
}

/*
 * Waits for the oldest read. Its relation may have been dropped meanwhile, so
 * this must not look at the file, as WaitReadBuffers() would.
 */
void
walspeed_async_finish_oldest(void)
{
	ReadBuffersOperation *operation = &reads[finished % MAX_READS].operation;

	Assert(finished < started);
	finished++;
	if (operation->io_return.result.status == PGAIO_RS_UNKNOWN)
		pgaio_wref_wait(&operation->io_wref);
	if (operation->io_return.result.status != PGAIO_RS_OK)
		walspeed_replay_count(WALSPEED_REPLAY_ASYNC_READ_FAILURES, 1);
}
