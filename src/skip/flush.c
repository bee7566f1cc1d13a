/*-------------------------------------------------------------------------
 *
 * flush.c
 *	  Writes the dirty buffers of a range of blocks, neighbours together.
 *
 * The kernel takes a run of pages for far less than it takes each alone. Every
 * buffer of a run goes through the protocol of FlushBuffer(): pinned, locked in
 * share mode, and marked as under I/O until the write has been made and its sync
 * requested. After an error, the resource owner leaves them all dirty.
 *
 * Only a run's first buffer is waited for. So this never waits for a buffer while
 * it holds another, and cannot be part of a deadlock.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "executor/instrument.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "utils/memutils.h"
#include "walspeed/pool/bufmgr_access.h"
#include "walspeed/skip/flush.h"

/* Each holds an LWLock, and a process can have only so many. */
#define MAX_RUN 32

typedef struct Run
{
	SMgrRelation smgr;
	ForkNumber	fork;
	BlockNumber first;
	uint32		length;
	BufferDesc *buffers[MAX_RUN];
} Run;

static void
release(BufferDesc *buffer)
{
	UnlockReleaseBuffer(BufferDescriptorGetBuffer(buffer));
}

/*
 * Adds the next block to the run. Fails if that needs no write, or if the run is
 * not empty and another process is in the way.
 */
static bool
extend_run(Run *run)
{
	BufferDesc *buffer = walspeed_bufmgr_pin_if_dirty(run->smgr, run->fork, run->first + run->length);
	bool		nowait = run->length > 0;

	if (buffer == NULL)
		return false;
	if (!nowait)
		LWLockAcquire(BufferDescriptorGetContentLock(buffer), LW_SHARED);
	else if (!LWLockConditionalAcquire(BufferDescriptorGetContentLock(buffer), LW_SHARED))
	{
		ReleaseBuffer(BufferDescriptorGetBuffer(buffer));
		return false;
	}

	/*
	 * A buffer stays dirty while another process writes it; this awaits the
	 * result.
	 */
	if (!StartBufferIO(buffer, false, nowait))
	{
		release(buffer);
		return false;
	}
	run->buffers[run->length++] = buffer;
	return true;
}

/*
 * Copies a page, since hint bits may change under a share lock and spoil its
 * checksum. Returns how far WAL must be flushed before the copy is written.
 */
static XLogRecPtr
copy_page(BufferDesc *buffer, Page copy)
{
	uint32		state = LockBufHdr(buffer);

	/* A change from here on leaves the buffer dirty after our write. */
	UnlockBufHdr(buffer, state & ~BM_JUST_DIRTIED);
	memcpy(copy, BufferGetPage(BufferDescriptorGetBuffer(buffer)), BLCKSZ);
	PageSetChecksumInplace(copy, buffer->tag.blockNum);

	/*
	 * Read last, so that it is no older than the copy's. An unlogged page's
	 * is fake.
	 */
	return state & BM_PERMANENT ? BufferGetLSNAtomic(BufferDescriptorGetBuffer(buffer)) : InvalidXLogRecPtr;
}

static void
write_run(const Run *run)
{
	static char *copies;
	const void *pages[MAX_RUN];
	XLogRecPtr	lsn = InvalidXLogRecPtr;
	instr_time	start;

	if (copies == NULL)
		copies = MemoryContextAllocAligned(TopMemoryContext, MAX_RUN * BLCKSZ, PG_IO_ALIGN_SIZE, 0);
	for (uint32 i = 0; i < run->length; i++)
	{
		XLogRecPtr	page_lsn = copy_page(run->buffers[i], copies + i * BLCKSZ);

		pages[i] = copies + i * BLCKSZ;
		lsn = Max(lsn, page_lsn);
	}
	XLogFlush(lsn);

	start = pgstat_prepare_io_time(track_io_timing);
	smgrwritev(run->smgr, run->fork, run->first, pages, run->length, false);
	pgstat_count_io_op_time(IOOBJECT_RELATION, IOCONTEXT_NORMAL, IOOP_WRITE, start, 1, run->length * BLCKSZ);
	pgBufferUsage.shared_blks_written += run->length;

	for (uint32 i = 0; i < run->length; i++)
	{
		TerminateBufferIO(run->buffers[i], true, 0, true, false);
		release(run->buffers[i]);
	}
}

void
walspeed_flush_blocks(SMgrRelation smgr, ForkNumber fork, BlockNumber first, BlockNumber end)
{
	uint32		longest = Min(io_combine_limit, MAX_RUN);

	LimitAdditionalPins(&longest);
	while (first < end)
	{
		Run			run = {.smgr = smgr,.fork = fork,.first = first};
		uint32		room = smgrmaxcombine(smgr, fork, first);

		room = Min(room, Min(longest, end - first));
		while (run.length < room && extend_run(&run))
			;
		if (run.length > 0)
			write_run(&run);

		/*
		 * The block that ended a run is the first of the next, and so is
		 * waited for.
		 */
		first += Max(run.length, 1);
	}
}
