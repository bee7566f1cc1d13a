/*-------------------------------------------------------------------------
 *
 * dirty.c
 *	  Writes dirty pages, sorted and combined.
 *
 * This keeps the buffer manager's rules for a write:
 *
 * - The buffer is pinned and marked as under I/O throughout, so nobody drops the
 *   page, or writes a newer image that ours could overtake.
 * - XLogFlush() of the page's LSN comes first. In recovery that advances
 *   minRecoveryPoint.
 * - The checkpointer is told of the file before the buffer is marked clean.
 *
 * The content lock is held only to copy the page. A later change sets
 * BM_JUST_DIRTIED, which keeps the buffer dirty. Nothing here waits for another
 * buffer, so holding many cannot deadlock: a busy page is left out.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "common/int.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/fd.h"
#include "storage/ipc.h"
#include "storage/md.h"
#include "utils/memutils.h"
#include "utils/wait_event.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/helpers.h"
#include "walspeed/os/batch_write.h"
#include "walspeed/pool/prefetch.h"
#include "walspeed/replay/state.h"
#include "walspeed/replay/writes/dirty.h"
#include "walspeed/seams.h"

#define MAX_RUN 32

/* Pages held at once under direct I/O. Otherwise it is one run. */
#define MAX_HELD WALSPEED_MAX_BATCH_WRITES

/* Write-back is started for this many pages at a time. */
#define WRITEBACK_BLOCKS 512

/* Adjacent blocks of one segment file, held in a row. */
typedef struct Run
{
	BufferTag	tag;			/* of the first */
	int			first;			/* in held[] and copies[] */
	int			length;
	bool		written;
} Run;

/* Raised whenever recovery has removed or truncated files. */
static pg_atomic_uint32 *file_generation;

static Buffer held[MAX_HELD];
static int	held_count;
static XLogRecPtr held_lsn;
static PGIOAlignedBlock *copies;
static Run	runs[MAX_HELD];
static int	run_count;

static inline bool
same_fork(const BufferTag *a, const BufferTag *b)
{
	return a->relNumber == b->relNumber && a->forkNum == b->forkNum &&
		a->dbOid == b->dbOid && a->spcOid == b->spcOid;
}

static inline int
compare_pages(const WalspeedPage *a, const WalspeedPage *b)
{
	if (same_fork(&a->tag, &b->tag))
		return pg_cmp_u32(a->tag.blockNum, b->tag.blockNum);
	return memcmp(&a->tag, &b->tag, offsetof(BufferTag, blockNum));
}

#define ST_SORT sort_pages
#define ST_ELEMENT_TYPE WalspeedPage
#define ST_COMPARE(a, b) compare_pages(a, b)
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

static void
init_shmem(void *memory)
{
	file_generation = memory;
	pg_atomic_init_u32(file_generation, 0);
}

const WalspeedShmem walspeed_dirty_shmem = {
	.name = "walspeed file generation",
	.size = sizeof(pg_atomic_uint32),
	.init = init_shmem,
};

/* A file of that name may be created again, while a helper has the old one open. */
void
walspeed_files_removed(void)
{
	if (walspeed_server_is_replaying())
		pg_atomic_fetch_add_u32(file_generation, 1);
}

/*
 * For the cleaner and the I/O workers, which get no invalidations. With their
 * pages pinned, the files cannot change after this.
 */
void
walspeed_close_stale_files(void)
{
	static uint32 seen;
	uint32		generation = pg_atomic_read_u32(file_generation);

	if (generation != seen && !AmStartupProcess() && IsUnderPostmaster && !WALSPEED_FAULT(STALE_FILES))
		smgrdestroyall();
	seen = generation;
}

/*
 * Lists dirty pages, going on from *next_buffer until the list is full or the
 * pool ends. With a valid "older_than", only those last changed before it.
 */
int
walspeed_dirty_collect(WalspeedPage *pages, int capacity, int *next_buffer, XLogRecPtr older_than)
{
	int			count = 0;

	for (; *next_buffer < NBuffers && count < capacity; ++*next_buffer)
	{
		BufferDesc *desc = GetBufferDescriptor(*next_buffer);
		Buffer		buffer = BufferDescriptorGetBuffer(desc);

		/* No locks: what is listed is checked when it is pinned. */
		if ((pg_atomic_read_u32(&desc->state) & BM_DIRTY) &&
			(older_than == InvalidXLogRecPtr || PageGetLSN(BufferGetPage(buffer)) < older_than))
			pages[count++] = (WalspeedPage)
		{
			desc->tag, buffer
		};
	}
	return count;
}

void
walspeed_dirty_sort(WalspeedPage *pages, int count)
{
	sort_pages(pages, count);
}

/* Takes the page for writing, unless it is gone, clean or busy. */
static bool
hold(const WalspeedPage *page)
{
	BufferDesc *desc = GetBufferDescriptor(page->buffer - 1);
	Page		copy = copies[held_count].data;
	uint32		state;

	if (!(pg_atomic_read_u32(&desc->state) & BM_DIRTY) || !walspeed_pool_pin(page))
		return false;
	if ((walspeed_am_helper(WALSPEED_CLEANER) && walspeed_helper_must_stop()) ||
		!LWLockConditionalAcquire(BufferDescriptorGetContentLock(desc), LW_SHARED))
	{
		ReleaseBuffer(page->buffer);
		return false;
	}
	if (!StartBufferIO(desc, false, true))
	{
		UnlockReleaseBuffer(page->buffer);
		return false;
	}

	state = LockBufHdr(desc);
	UnlockBufHdr(desc, state & ~BM_JUST_DIRTIED);
	memcpy(copy, BufferGetPage(page->buffer), BLCKSZ);
	LWLockRelease(BufferDescriptorGetContentLock(desc));

	/* In recovery, nobody changes an LSN under a shared lock. */
	if (state & BM_PERMANENT)
		held_lsn = Max(held_lsn, PageGetLSN(copy));
	PageSetChecksumInplace(copy, page->tag.blockNum);
	held[held_count++] = page->buffer;
	return true;
}

static SMgrRelation
open_file(const BufferTag *tag)
{
	return smgropen(BufTagGetRelFileLocator(tag), INVALID_PROC_NUMBER);
}

static void
start_run(Run *run)
{
	uint32		offset;
	int			fd = mdfd(open_file(&run->tag), run->tag.forkNum, run->tag.blockNum, &offset);

	(void) walspeed_batch_write_start(fd, &copies[run->first], run->length * BLCKSZ, offset, &run->written);
}

/* Waiting for room in the queue could deadlock: the checkpointer may wait for us. */
static void
request_sync(const Run *run)
{
	FileTag		file;

	memset(&file, 0, sizeof(file));
	file.handler = SYNC_HANDLER_MD;
	file.rlocator = BufTagGetRelFileLocator(&run->tag);
	file.forknum = run->tag.forkNum;
	file.segno = run->tag.blockNum / RELSEG_SIZE;
	if (!WALSPEED_FAULT(NO_SYNC_REQUEST) && !RegisterSyncRequest(&file, SYNC_REQUEST, false))
		smgrimmedsync(open_file(&run->tag), run->tag.forkNum);
}

/* This is also how a failed batch write gets PostgreSQL's error. */
static void
write_run(const Run *run)
{
	const void *blocks[MAX_RUN];

	for (int i = 0; i < run->length; i++)
		blocks[i] = &copies[run->first + i];
	smgrwritev(open_file(&run->tag), run->tag.forkNum, run->tag.blockNum, blocks, run->length,
			   WALSPEED_FAULT(NO_SYNC_REQUEST));
}

/* After an error, the resource owner ends the I/O and the buffers stay dirty. */
static void
write_held(void)
{
	instr_time	start;

	if (held_count == 0)
		return;
	walspeed_close_stale_files();
	if (!WALSPEED_FAULT(NO_MIN_RECOVERY_POINT))
		XLogFlush(held_lsn);

	start = pgstat_prepare_io_time(track_io_timing);
	if (run_count > 1)
	{
		pgstat_report_wait_start(WAIT_EVENT_DATA_FILE_WRITE);
		for (int i = 0; i < run_count; i++)
			start_run(&runs[i]);
		walspeed_batch_write_wait();
		pgstat_report_wait_end();
	}
	for (int i = 0; i < run_count; i++)
		if (runs[i].written)
			request_sync(&runs[i]);
		else
			write_run(&runs[i]);
	pgstat_count_io_op_time(IOOBJECT_RELATION, IOCONTEXT_NORMAL, IOOP_WRITE, start, run_count,
							held_count * BLCKSZ);

	for (int i = 0; i < held_count; i++)
	{
		TerminateBufferIO(GetBufferDescriptor(held[i] - 1), true, 0, true, false);
		ReleaseBuffer(held[i]);
	}
	held_count = run_count = 0;
	held_lsn = InvalidXLogRecPtr;
}

/* No buffer may be given up while its write is in flight. */
static void
wait_at_exit(int code, Datum arg)
{
	walspeed_batch_write_wait();
}

static bool
continues_run(const BufferTag *tag)
{
	const Run  *run;

	if (run_count == 0)
		return false;
	run = &runs[run_count - 1];
	return run->length < MAX_RUN && same_fork(&run->tag, tag) &&
		tag->blockNum == run->tag.blockNum + run->length && tag->blockNum % RELSEG_SIZE != 0;
}

/* Only a hint, which ignores files that are not open. */
static void
start_writeback(const WalspeedPage *first, const WalspeedPage *last)
{
	smgrwriteback(open_file(&first->tag), first->tag.forkNum, first->tag.blockNum,
				  last->tag.blockNum - first->tag.blockNum + 1);
}

/* Returns how many were written. None is held afterwards. */
static int
write_some(const WalspeedPage *pages, int count)
{
	bool		direct = (io_direct_flags & IO_DIRECT_DATA) != 0;
	int			most_held = Max(Min(MAX_HELD, NBuffers / 8), 1);
	int			written = 0;

	for (int i = 0; i < count; i++)
	{
		if (held_count == most_held || (!direct && !continues_run(&pages[i].tag)))
			write_held();
		if (i + 1 < count)
			walspeed_warm_buffer(pages[i + 1].buffer);
		if (!hold(&pages[i]))
			continue;
		if (continues_run(&pages[i].tag))
			runs[run_count - 1].length++;
		else
			runs[run_count++] = (Run)
		{
			pages[i].tag, held_count - 1, 1, false
		};
		written++;
	}
	write_held();
	return written;
}

/*
 * Writes those of the sorted pages that are still dirty, and returns how many.
 * With "to_device", the kernel is told not to keep them waiting.
 */
int
walspeed_dirty_write(const WalspeedPage *pages, int count, bool to_device)
{
	int			written = 0;

	if (copies == NULL)
	{
		copies = MemoryContextAllocAligned(TopMemoryContext, MAX_HELD * BLCKSZ, PG_IO_ALIGN_SIZE, 0);
		before_shmem_exit(wait_at_exit, 0);
	}
	if (!to_device || !enableFsync || (io_direct_flags & IO_DIRECT_DATA))
		return write_some(pages, count);

	for (int first = 0, end; first < count; first = end)
	{
		int			some;

		for (end = first + 1; end < count && end - first < WRITEBACK_BLOCKS; end++)
			if (!same_fork(&pages[first].tag, &pages[end].tag))
				break;
		some = write_some(&pages[first], end - first);
		if (some > 0)
			start_writeback(&pages[first], &pages[end - 1]);
		written += some;
	}
	return written;
}
