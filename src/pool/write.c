/*-------------------------------------------------------------------------
 *
 * write.c
 *	  Writes dirty buffers, neighbours together.
 *
 * FlushBuffer() writes one page at a time, but the kernel takes a run of adjacent
 * pages for far less than it takes each alone. This is the only place where
 * walspeed writes buffers. It gathers them into a batch, under FlushBuffer()'s
 * rules:
 *
 * 1. A buffer is "held", which means pinned and marked as under our I/O, from
 *    before it is copied until the copy is written. Otherwise its relation could
 *    be dropped meanwhile, or our copy could land on top of a newer one.
 *
 * 2. BM_JUST_DIRTIED is cleared before the copy is made. A later change sets it
 *    again, which keeps the buffer dirty after our write. Otherwise that change
 *    would be lost at eviction. This is also why the content lock is needed only
 *    for the copying, so that redo does not wait for the cleaner's writes.
 *
 * 3. XLogFlush() of the pages' LSNs comes before the writes. Otherwise a crash
 *    could leave a change on disk that WAL knows nothing of. In recovery the call
 *    advances minRecoveryPoint, without which a standby could open too early.
 *
 * 4. The checkpointer is asked to sync the file before the buffer is marked
 *    clean. Otherwise a checkpoint could find the buffer clean and no request,
 *    and complete with the page only in the kernel's cache.
 *
 * We wait for a buffer only while we hold none, and never wait for the
 * checkpointer. So holding many buffers cannot make us part of a deadlock.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "common/int.h"
#include "executor/instrument.h"
#include "pgstat.h"
#include "storage/fd.h"
#include "storage/ipc.h"
#include "storage/md.h"
#include "utils/memutils.h"
#include "utils/wait_event.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/injection.h"
#include "walspeed/os/batch_write.h"
#include "walspeed/pool/prefetch.h"
#include "walspeed/pool/write.h"

/* The most pages in one write, and in one batch. */
#define MAX_RUN 32
#define MAX_HELD WALSPEED_MAX_BATCH_WRITES

/* Adjacent blocks of one segment file. */
typedef struct Run
{
	BufferTag	tag;			/* of its first page */
	int			first;			/* that page's index in held[] and copies[] */
	int			length;
	bool		written;		/* by write_runs_at_once() */
} Run;

/* The buffers that are held. It lives on the stack, so an error leaves none behind. */
typedef struct Batch
{
	const WalspeedWriteHooks *hooks;	/* or NULL */
	int			capacity;
	int			nheld;
	int			nruns;
	XLogRecPtr	lsn;			/* WAL must be flushed this far */
	int			newest;			/* the run with that LSN */
	int			current;		/* the run that an error is about */
	BufferDesc *held[MAX_HELD];
	Run			runs[MAX_HELD];
} Batch;

/* Each process that writes has its own, and keeps them for its next batch. */
static PGIOAlignedBlock *copies;
static int	ncopies;

static inline int
compare_pages(const WalspeedPage *a, const WalspeedPage *b)
{
	if (walspeed_same_fork(&a->tag, &b->tag))
		return pg_cmp_u32(a->tag.blockNum, b->tag.blockNum);
	return memcmp(&a->tag, &b->tag, offsetof(BufferTag, blockNum));
}

#define ST_SORT sort_pages
#define ST_ELEMENT_TYPE WalspeedPage
#define ST_COMPARE(a, b) compare_pages(a, b)
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

void
walspeed_sort_pages(WalspeedPage *pages, int count)
{
	sort_pages(pages, count);
}

/* ---- Gathering a batch ---- */

static void
empty_batch(Batch *batch)
{
	batch->nheld = batch->nruns = batch->newest = 0;
	batch->lsn = InvalidXLogRecPtr;
}

static void
begin_batch(Batch *batch, int capacity, const WalspeedWriteHooks *hooks)
{
	Assert(capacity > 0 && capacity <= MAX_HELD);

	/* A backend only ever needs one run's worth. */
	if (ncopies < capacity)
	{
		int			wanted = capacity <= MAX_RUN ? MAX_RUN : MAX_HELD;
		void	   *larger = MemoryContextAllocAligned(TopMemoryContext, wanted * BLCKSZ, PG_IO_ALIGN_SIZE, 0);

		if (copies != NULL)
			pfree(copies);
		copies = larger;
		ncopies = wanted;
	}
	batch->hooks = hooks;
	batch->capacity = capacity;
	empty_batch(batch);
}

/* Could the page go into the same write as the last one that is held? */
static bool
continues_run(const Batch *batch, const BufferTag *tag)
{
	const Run  *run;

	if (batch->nruns == 0)
		return false;
	run = &batch->runs[batch->nruns - 1];
	return run->length < MAX_RUN && walspeed_same_fork(&run->tag, tag) &&
		tag->blockNum == run->tag.blockNum + run->length && tag->blockNum % RELSEG_SIZE != 0;
}

/*
 * Takes the content lock and starts the I/O. Fails, with neither, if the buffer
 * is clean by now, or if it is busy and we may not wait.
 */
static bool
start_io(BufferDesc *desc, bool wait)
{
	LWLock	   *lock = BufferDescriptorGetContentLock(desc);

	if (wait)
		LWLockAcquire(lock, LW_SHARED);
	else if (!LWLockConditionalAcquire(lock, LW_SHARED))
		return false;

	/* If another process is writing it, waiting tells whether that succeeded. */
	if (StartBufferIO(desc, false, !wait))
		return true;
	LWLockRelease(lock);
	return false;
}

/* Returns how far WAL must be flushed before the copy is written. */
static XLogRecPtr
copy_page(BufferDesc *desc, Page copy)
{
	Buffer		buffer = BufferDescriptorGetBuffer(desc);
	uint32		state = LockBufHdr(desc);

	/* Rule 2. */
	UnlockBufHdr(desc, state & ~BM_JUST_DIRTIED);
	Assert((state & BM_VALID) && (state & BM_DIRTY) && (state & BM_IO_IN_PROGRESS));
	Assert(LWLockHeldByMeInMode(BufferDescriptorGetContentLock(desc), LW_SHARED));
	memcpy(copy, BufferGetPage(buffer), BLCKSZ);

	/*
	 * Setting a hint bit can set the LSN under a share lock, so the copy's
	 * LSN is not to be trusted. This one is read under the header lock where
	 * that can happen, and last, so that it is no older than the copy. An
	 * unlogged page's LSN is fake, and may lie beyond the end of WAL.
	 */
	return state & BM_PERMANENT ? BufferGetLSNAtomic(buffer) : InvalidXLogRecPtr;
}

/* Adds a pinned buffer to the batch. If that fails as start_io() can, unpins it. */
static bool
hold(Batch *batch, BufferDesc *desc, bool wait)
{
	Page		copy = copies[batch->nheld].data;
	XLogRecPtr	lsn;

	Assert(batch->nheld < batch->capacity);
	Assert(!wait || batch->nheld == 0);

	if ((batch->hooks != NULL && batch->hooks->must_stop()) || !start_io(desc, wait))
	{
		ReleaseBuffer(BufferDescriptorGetBuffer(desc));
		return false;
	}
	lsn = copy_page(desc, copy);
	LWLockRelease(BufferDescriptorGetContentLock(desc));
	PageSetChecksumInplace(copy, desc->tag.blockNum);

	if (continues_run(batch, &desc->tag))
		batch->runs[batch->nruns - 1].length++;
	else
	{
		Run			run = {.tag = desc->tag,.first = batch->nheld,.length = 1};

		batch->runs[batch->nruns++] = run;
	}
	batch->held[batch->nheld++] = desc;
	if (lsn > batch->lsn)
	{
		batch->lsn = lsn;
		batch->newest = batch->nruns - 1;
	}
	return true;
}

/* ---- Writing it ---- */

static void
describe_current_run(void *arg)
{
	const Batch *batch = arg;
	const Run  *run = &batch->runs[batch->current];
	RelPathStr	path = relpathperm(BufTagGetRelFileLocator(&run->tag), BufTagGetForkNum(&run->tag));

	if (run->length == 1)
		errcontext("writing block %u of relation \"%s\"", run->tag.blockNum, path.str);
	else
		errcontext("writing blocks %u..%u of relation \"%s\"",
				   run->tag.blockNum, run->tag.blockNum + run->length - 1, path.str);
}

/* Not remembered, since closing stale files frees the result. */
static SMgrRelation
open_file(const Run *run)
{
	return smgropen(BufTagGetRelFileLocator(&run->tag), INVALID_PROC_NUMBER);
}

/* Rule 1 holds after an error too: no buffer is given up while its write is in flight. */
static void
await_writes(int code, Datum arg)
{
	walspeed_batch_write_wait();
}

/*
 * Under direct I/O each write waits for the device, so this has all of them in
 * flight together. It sets "written" for those that succeed.
 */
static void
write_runs_at_once(Batch *batch)
{
	Assert(io_direct_flags & IO_DIRECT_DATA);

	PG_ENSURE_ERROR_CLEANUP(await_writes, 0);
	{
		pgstat_report_wait_start(WAIT_EVENT_DATA_FILE_WRITE);
		for (batch->current = 0; batch->current < batch->nruns; batch->current++)
		{
			Run		   *run = &batch->runs[batch->current];
			uint32		offset;
			int			fd = mdfd(open_file(run), run->tag.forkNum, run->tag.blockNum, &offset);

			(void) walspeed_batch_write_start(fd, &copies[run->first], run->length * BLCKSZ, offset,
											  &run->written);
		}
		batch->current = 0;
		walspeed_batch_write_wait();
		pgstat_report_wait_end();
	}
	PG_END_ENSURE_ERROR_CLEANUP(await_writes, 0);
}

/*
 * Rule 4, for a run that smgrwritev() has not seen. The checkpointer may be
 * waiting for one of our buffers instead of emptying its queue. So if the queue
 * is full we must not wait: we sync the file ourselves.
 */
static void
request_sync(const Run *run)
{
	FileTag		file;

	/* The tag is hashed whole, padding included. */
	memset(&file, 0, sizeof(file));
	file.handler = SYNC_HANDLER_MD;
	file.rlocator = BufTagGetRelFileLocator(&run->tag);
	file.forknum = run->tag.forkNum;
	file.segno = run->tag.blockNum / RELSEG_SIZE;
	if (!WALSPEED_FAULT(NO_SYNC_REQUEST) && !RegisterSyncRequest(&file, SYNC_REQUEST, false))
		smgrimmedsync(open_file(run), run->tag.forkNum);
}

/*
 * Writes a run and requests its sync. A run that failed in write_runs_at_once()
 * is tried again here, and so gets PostgreSQL's own error if it fails again.
 */
static void
write_run(const Run *run)
{
	const void *blocks[MAX_RUN];

	Assert(run->length > 0 && run->length <= MAX_RUN);
	for (int i = 0; i < run->length; i++)
		blocks[i] = &copies[run->first + i];
	smgrwritev(open_file(run), run->tag.forkNum, run->tag.blockNum, blocks, run->length,
			   WALSPEED_FAULT(NO_SYNC_REQUEST));
}

/* Marks a written buffer clean, unless it has changed since it was copied. */
static void
release(BufferDesc *desc)
{
	if (WALSPEED_FAULT(FORGET_CHANGE))
		UnlockBufHdr(desc, LockBufHdr(desc) & ~BM_JUST_DIRTIED);
	TerminateBufferIO(desc, true, 0, true, false);
	ReleaseBuffer(BufferDescriptorGetBuffer(desc));
}

/* Writes and releases all that is held, which may be nothing. */
static void
write_batch(Batch *batch)
{
	ErrorContextCallback context = {.previous = error_context_stack,.callback = describe_current_run,.arg = batch};
	instr_time	start;

	if (batch->nheld == 0)
		return;
	batch->current = batch->newest;
	error_context_stack = &context;
	WALSPEED_INJECTION_POINT("buffers-held");

	if (batch->hooks != NULL)
		batch->hooks->close_stale_files();

	/* Rule 3. */
	if (!WALSPEED_FAULT(NO_MIN_RECOVERY_POINT))
		XLogFlush(batch->lsn);

	start = pgstat_prepare_io_time(track_io_timing);
	if (batch->nruns > 1)
		write_runs_at_once(batch);
	for (batch->current = 0; batch->current < batch->nruns; batch->current++)
	{
		const Run  *run = &batch->runs[batch->current];

		if (run->written)
			request_sync(run);
		else
			write_run(run);
	}
	error_context_stack = context.previous;
	pgstat_count_io_op_time(IOOBJECT_RELATION, IOCONTEXT_NORMAL, IOOP_WRITE, start, batch->nruns,
							batch->nheld * BLCKSZ);
	pgBufferUsage.shared_blks_written += batch->nheld;

	for (int i = 0; i < batch->nheld; i++)
		release(batch->held[i]);
	empty_batch(batch);
}

/* ---- The two ways of choosing pages ---- */

/* Each batch is one run, of which only the first page is waited for. */
void
walspeed_write_range(SMgrRelation smgr, ForkNumber fork, BlockNumber first, BlockNumber end)
{
	uint32		longest = Min(io_combine_limit, MAX_RUN);
	Batch		batch;

	Assert(!SmgrIsTemp(smgr));
	if (first >= end)
		return;
	LimitAdditionalPins(&longest);
	begin_batch(&batch, longest, NULL);
	while (first < end)
	{
		uint32		room = smgrmaxcombine(smgr, fork, first);

		room = Min(room, Min(longest, end - first));
		while (batch.nheld < room)
		{
			BufferDesc *desc = walspeed_bufmgr_pin_if_dirty(smgr, fork, first + batch.nheld);

			if (desc == NULL || !hold(&batch, desc, batch.nheld == 0))
				break;
		}

		/*
		 * A block that ended the run may only have been busy, so it must not
		 * be passed over. It becomes the first of the next run.
		 */
		first += Max(batch.nheld, 1);
		write_batch(&batch);
	}
}

/*
 * A batch has several runs only under direct I/O. Otherwise a write is just a
 * copy into the kernel, and holding more pages would gain nothing.
 */
int
walspeed_write_pages(const WalspeedPage *pages, int count, const WalspeedWriteHooks *hooks)
{
	bool		direct = (io_direct_flags & IO_DIRECT_DATA) != 0;
	int			written = 0;
	Batch		batch;

	/* Redo must still find unpinned buffers in a tiny pool. */
	begin_batch(&batch, Max(Min(MAX_HELD, NBuffers / 8), 1), hooks);
	for (int i = 0; i < count; i++)
	{
		BufferDesc *desc = GetBufferDescriptor(pages[i].buffer - 1);

		if (batch.nheld == batch.capacity || (!direct && !continues_run(&batch, &pages[i].tag)))
			write_batch(&batch);
		if (i + 1 < count)
			walspeed_warm_buffer(pages[i + 1].buffer);

		/* The unlocked test only saves a pin: StartBufferIO() makes it again. */
		if ((pg_atomic_read_u32(&desc->state) & BM_DIRTY) && walspeed_pool_pin(&pages[i]))
			written += hold(&batch, desc, false);
	}
	write_batch(&batch);
	return written;
}
