/*-------------------------------------------------------------------------
 *
 * behind.c
 *	  Leaves the end-of-recovery checkpoint little to write.
 *
 * During redo, the cleaner writes pages that WAL has left alone for a while. It
 * backs off if they turn out to be changed again. When redo has ended, the startup
 * process writes the rest, which it can combine and the checkpointer cannot.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlogrecovery.h"
#include "miscadmin.h"
#include "postmaster/startup.h"
#include "storage/fd.h"
#include "walspeed/replay/stats.h"
#include "walspeed/replay/writes/behind.h"

/* Pages listed and sorted together. */
#define BEHIND_LIST 4096
#define REST_LIST (256 * 1024)

/* Pages written between looks at more urgent work. */
#define BEHIND_STEP 256
#define REST_STEP 4096

/* Write-back is started for this many pages at a time. */
#define WRITEBACK_BLOCKS 512

/* The WAL that must have passed since a page's last change, to begin with. */
#define FIRST_AGE ((uint64) 16 * 1024 * 1024)

/* Pages of the last pass that are remembered, to see whether it was in vain. */
#define SAMPLES 128

/* All the statics are the cleaner's. One that is restarted begins afresh. */
static WalspeedPage list[BEHIND_LIST];
static int	listed;
static int	done;				/* of those listed */

/* A pass begins after each "age" bytes of WAL, and takes pages as old as that. */
static uint64 age = FIRST_AGE;
static XLogRecPtr pass_lsn;
static int	next_buffer = INT_MAX;
static bool on_trial;			/* this pass writes only a sample */

static WalspeedPage samples[SAMPLES];
static int	sampled;

/*
 * Lists dirty pages, going on from *next until the list is full or the pool ends.
 * With a valid "older_than", it takes only those last changed before that.
 */
static int
collect(WalspeedPage *pages, int capacity, int *next, XLogRecPtr older_than)
{
	int			count = 0;

	for (; *next < NBuffers && count < capacity; ++*next)
	{
		BufferDesc *desc = GetBufferDescriptor(*next);
		Buffer		buffer = BufferDescriptorGetBuffer(desc);

		/* Without locks we may read nonsense, but pinning checks the tag. */
		if ((pg_atomic_read_u32(&desc->state) & BM_DIRTY) &&
			(older_than == InvalidXLogRecPtr || PageGetLSN(BufferGetPage(buffer)) < older_than))
		{
			pages[count].tag = desc->tag;
			pages[count++].buffer = buffer;
		}
	}
	return count;
}

/* Only a hint, which ignores files that are not open, so a drop does no harm. */
static void
start_writeback(const BufferTag *first, const BufferTag *last)
{
	smgrwriteback(smgropen(BufTagGetRelFileLocator(first), INVALID_PROC_NUMBER), first->forkNum,
				  first->blockNum, last->blockNum - first->blockNum + 1);
}

/*
 * Writes sorted pages as walspeed_write_pages() does, and has the kernel pass
 * them on. Left in its cache, they would only make the checkpoint's syncs slow.
 */
static int
write_to_device(const WalspeedPage *pages, int count, const WalspeedWriteHooks *hooks)
{
	int			written = 0;

	if (!enableFsync || (io_direct_flags & IO_DIRECT_DATA))
		return walspeed_write_pages(pages, count, hooks);

	for (int first = 0, end; first < count; first = end)
	{
		int			some;

		for (end = first + 1; end < count && end - first < WRITEBACK_BLOCKS; end++)
			if (!walspeed_same_fork(&pages[first].tag, &pages[end].tag))
				break;
		some = walspeed_write_pages(&pages[first], end - first, hooks);
		if (some > 0)
			start_writeback(&pages[first].tag, &pages[end - 1].tag);
		written += some;
	}
	return written;
}

/* It was if redo has since dirtied more than a quarter of its pages again. */
static bool
last_pass_was_in_vain(void)
{
	int			count = Min(sampled, SAMPLES);
	int			dirty = 0;

	for (int i = 0; i < count; i++)
	{
		BufferDesc *desc = GetBufferDescriptor(samples[i].buffer - 1);

		dirty += BufferTagsEqual(&desc->tag, &samples[i].tag) &&
			(pg_atomic_read_u32(&desc->state) & BM_DIRTY);
	}
	return dirty * 4 > count;
}

/* Starts a new pass over the pool, unless too little has been replayed since the last. */
static bool
begin_pass(void)
{
	XLogRecPtr	now = GetXLogReplayRecPtr(NULL);

	if (pass_lsn == InvalidXLogRecPtr)
		pass_lsn = now;

	/* Looking at every buffer must not cost more than the WAL in between. */
	if (now - pass_lsn < Max(age, (uint64) NBuffers * 64))
		return false;

	/*
	 * Writing a page that changes again is a write more than stock makes. So
	 * write only a sample until that pays, and if it does not, take older
	 * pages.
	 */
	on_trial = sampled == 0 || last_pass_was_in_vain();
	if (on_trial && sampled > 0)
		age *= 2;
	sampled = 0;
	pass_lsn = now;
	next_buffer = 0;
	return true;
}

bool
walspeed_write_behind(const WalspeedWriteHooks *hooks)
{
	int			step;

	Assert(done <= listed && listed <= BEHIND_LIST);
	if (done == listed)
	{
		if (next_buffer >= NBuffers && !begin_pass())
			return false;
		listed = collect(list, BEHIND_LIST, &next_buffer, Max(pass_lsn, age + 1) - age);
		done = 0;

		/* A fair sample is spread over the list. */
		for (int i = 0; i < listed; i += Max(listed / SAMPLES, 1))
			samples[sampled++ % SAMPLES] = list[i];
		if (on_trial)
		{
			listed = Min(sampled, SAMPLES);
			memcpy(list, samples, listed * sizeof(WalspeedPage));
			next_buffer = NBuffers;
		}
		walspeed_sort_pages(list, listed);
	}

	step = Min(listed - done, BEHIND_STEP);
	walspeed_replay_count(WALSPEED_REPLAY_WRITTEN_BEHIND, write_to_device(&list[done], step, hooks));
	done += step;
	return true;
}

/* This process made every drop itself, so it has no stale file and needs no hooks. */
void
walspeed_write_rest(void (*between_steps) (void))
{
	int			capacity = Min(NBuffers, REST_LIST);
	WalspeedPage *pages = palloc_array(WalspeedPage, capacity);

	for (int next = 0; next < NBuffers;)
	{
		int			count = collect(pages, capacity, &next, InvalidXLogRecPtr);

		walspeed_sort_pages(pages, count);
		for (int i = 0; i < count; i += REST_STEP)
		{
			walspeed_replay_count(WALSPEED_REPLAY_WRITTEN_AT_END,
								  write_to_device(&pages[i], Min(count - i, REST_STEP), NULL));
			ProcessStartupProcInterrupts();
			if (between_steps != NULL)
				between_steps();
		}
	}
	pfree(pages);
}
