/*-------------------------------------------------------------------------
 *
 * reads.c
 *	  Decides which pages to read ahead of redo.
 *
 * Reading a page that exists, between two records, is what a query on a standby
 * may do at any time, so it is safe whatever follows: a drop or a truncation
 * waits for the read and discards the buffer. Only records that replace files
 * behind the pool's back are different, and the window ends at those.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlogrecovery.h"
#include "storage/smgr.h"
#include "utils/memutils.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/injection.h"
#include "walspeed/os/clock.h"
#include "walspeed/pool/guess.h"
#include "walspeed/pool/pool.h"
#include "walspeed/replay/reads/async.h"
#include "walspeed/replay/reads/dense_policy.h"
#include "walspeed/replay/reads/depth.h"
#include "walspeed/replay/reads/prefetcher_access.h"
#include "walspeed/replay/reads/reads.h"
#include "walspeed/replay/writes/cleaner.h"

/* A page that is not in the pool, and that a record in the window will bring. */
typedef struct Coming
{
	BufferTag	tag;
	bool		overwritten;	/* by an image or from scratch: never read */
	char		status;
} Coming;

static inline uint32
hash_tag(const BufferTag *tag)
{
	return murmurhash32(murmurhash32(tag->relNumber + tag->dbOid) + tag->blockNum * 4 + tag->forkNum);
}

#define SH_PREFIX coming
#define SH_ELEMENT_TYPE Coming
#define SH_KEY_TYPE BufferTag
#define SH_KEY tag
#define SH_HASH_KEY(table, key) hash_tag(&(key))
#define SH_EQUAL(table, a, b) BufferTagsEqual(&(a), &(b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

static struct coming_hash *coming;
static int	outstanding;		/* reads started for records not yet applied */
static int	blocks_examined;	/* in records not yet applied */
static WalspeedPrefetchStats unreported;
static WalspeedDensity density;

void
walspeed_reads_begin(void)
{
	coming = coming_create(TopMemoryContext, 256, NULL);
}

void
walspeed_reads_end(void)
{
	Assert(coming->members == 0 && outstanding == 0);
	coming_destroy(coming);
	coming = NULL;
}

/*
 * Would looking further ahead start useful reads? If more than a quarter of the
 * pool turns over first, a page may be evicted again before redo gets to it.
 */
bool
walspeed_reads_want_more(void)
{
	return outstanding < walspeed_depth.depth && coming->members < NBuffers / 4;
}

/* Must the next record wait to be examined? */
bool
walspeed_reads_are_full(void)
{
	if (walspeed_depth.depth == 0 || outstanding < walspeed_depth.depth)
		return false;
	walspeed_depth.limited = true;
	return true;
}

bool
walspeed_reads_will_overwrite(const RelFileLocator *file, ForkNumber fork, BlockNumber block)
{
	BufferTag	tag;
	Coming	   *page;

	InitBufferTag(&tag, file, fork, block);
	page = coming_lookup(coming, tag);
	return page != NULL && page->overwritten;
}

static Buffer
look_up_in_pool(BufferTag *tag)
{
	uint32		hash = BufTableHashCode(tag);
	LWLock	   *lock = BufMappingPartitionLock(hash);
	int			id;

	LWLockAcquire(lock, LW_SHARED);
	id = BufTableLookup(tag, hash);
	LWLockRelease(lock);
	return id + 1;
}

/* Hints the block, or its group but for the pages that WAL is about to overwrite. */
static bool
hint(SMgrRelation file, const DecodedBkpBlock *block)
{
	BlockNumber first = block->blkno - block->blkno % WALSPEED_GROUP_BLOCKS;
	BlockNumber end;

	/* A standby shares the device and the kernel's cache with its queries. */
	if (StandbyMode ||
		!walspeed_density_miss(&density, walspeed_fork_hash(&block->rlocator, block->forknum), block->blkno))
		return smgrprefetch(file, block->forknum, block->blkno, 1);

	end = first + Min(smgrnblocks(file, block->forknum) - first, WALSPEED_GROUP_BLOCKS);
	for (BlockNumber at = first; first < end; at++)
		if (at == end || walspeed_reads_will_overwrite(&block->rlocator, block->forknum, at))
		{
			if (at > first && !smgrprefetch(file, block->forknum, first, at - first))
				return false;
			first = at + 1;
		}
	return true;
}

static bool
exists(SMgrRelation file, const DecodedBkpBlock *block)
{
	return smgrexists(file, block->forknum) && block->blkno < smgrnblocks(file, block->forknum);
}

#ifdef USE_INJECTION_POINTS
static bool
cleaner_is_behind(void)
{
	/* This wakes it again, in case it has given up on pinned pages. */
	walspeed_cleaner_buffer_taken();

	/* That is below the level at which it refills, or we would wait for ever. */
	return walspeed_pool_free_count() < Min(NBuffers / 32, 64);
}
#endif

/*
 * The startup process calls this whenever it has brought a page into the
 * pool, for redo or ahead of it.
 *
 * Redo never waits for the cleaner, so which of them writes a given page is a
 * race. A test of the cleaner's writes settles it with the injection point.
 */
void
walspeed_reads_buffer_taken(void)
{
	walspeed_cleaner_buffer_taken();
	WALSPEED_INJECTION_WAIT("redo-waits-for-cleaner", cleaner_is_behind());
}

/* Returns whether a read was started. */
static bool
start_read(WalspeedSlot *slot, const DecodedBkpBlock *block, Buffer *entry)
{
	SMgrRelation file = smgropen(block->rlocator, INVALID_PROC_NUMBER);

	if (!exists(file, block))
	{
		unreported.skip_new++;
		return false;
	}
	if (walspeed_depth.method == WALSPEED_READ_HINT)
	{
		if (!hint(file, block))
			return false;
		slot->hints++;
		walspeed_replay_count(WALSPEED_REPLAY_HINTS, 1);
	}
	else
	{
		if (!walspeed_async_start(file, block->forknum, block->blkno, entry))
			return false;
		slot->async_reads++;
		walspeed_replay_count(WALSPEED_REPLAY_ASYNC_READS, 1);
		walspeed_reads_buffer_taken();
	}
	outstanding++;
	unreported.prefetch++;
	return true;
}

static inline bool
overwrites(const DecodedBkpBlock *block)
{
	/*
	 * An image that is only there for wal_consistency_checking is not
	 * applied.
	 */
	return block->apply_image || (block->flags & BKPBLOCK_WILL_INIT);
}

/* The page is not where it was last seen. Returns whether the record brings it. */
static pg_noinline bool
examine_absent(WalspeedSlot *slot, const DecodedBkpBlock *block, BufferTag *tag, Buffer *entry)
{
	bool		found;
	Buffer		buffer;

	if (overwrites(block))
	{
		Coming	   *page;

		if (WALSPEED_FAULT(READ_OVERWRITTEN) && outstanding < walspeed_depth.depth)
			(void) start_read(slot, block, entry);
		page = coming_insert(coming, *tag, &found);
		if (!found)
			page->overwritten = true;
		return !found;
	}

	if (coming_lookup(coming, *tag) != NULL)
	{
		unreported.skip_rep++;
		return false;
	}

	/* Init forks are copied from their files, and are kept out of the pool. */
	if (outstanding >= walspeed_depth.depth || block->forknum == INIT_FORKNUM)
		return false;

	buffer = look_up_in_pool(tag);
	if (BufferIsValid(buffer))
	{
		*entry = buffer;
		unreported.hit++;
		return false;
	}
	if (!start_read(slot, block, entry))
		return false;
	coming_insert(coming, *tag, &found)->overwritten = false;
	return true;
}

void
walspeed_reads_examine(WalspeedSlot *slot)
{
	const DecodedXLogRecord *record = slot->record;

	for (int id = 0; id <= record->max_block_id; id++)
	{
		const DecodedBkpBlock *block = &record->blocks[id];
		BufferTag	tag;
		Buffer	   *entry;
		BufferDesc *desc;

		if (!block->in_use)
			continue;
		slot->blocks++;
		if (unlikely(block->apply_image))
			unreported.skip_fpw++;
		else if (unlikely(overwrites(block)))
			unreported.skip_init++;

		InitBufferTag(&tag, &block->rlocator, block->forknum, block->blkno);
		entry = walspeed_guess_entry(&block->rlocator, block->forknum, block->blkno);
		desc = BufferIsValid(*entry) ? GetBufferDescriptor(*entry - 1) : NULL;

		/* Without the lock the tag may be torn, which only spoils a guess. */
		if (likely(desc != NULL && BufferTagsEqual(&desc->tag, &tag) &&
				   (pg_atomic_read_u32(&desc->state) & BM_VALID)))
		{
			unreported.hit += !overwrites(block);
			walspeed_page_used(desc, 1);
			if (id < WALSPEED_SLOT_BUFFERS)
				slot->buffers[id] = *entry;
		}
		else if (examine_absent(slot, block, &tag, entry))
			slot->brings |= UINT64CONST(1) << id;
	}
	blocks_examined += slot->blocks;
}

void
walspeed_reads_hint_again(const WalspeedSlot *slot)
{
	for (int id = 0; slot->hints > 0 && slot->brings >> id != 0; id++)
	{
		const DecodedBkpBlock *block = &slot->record->blocks[id];
		SMgrRelation file;

		if ((slot->brings >> id & 1) == 0 || overwrites(block))
			continue;
		file = smgropen(block->rlocator, INVALID_PROC_NUMBER);
		if (exists(file, block) && smgrprefetch(file, block->forknum, block->blkno, 1))
			walspeed_replay_count(WALSPEED_REPLAY_HINTS_REPEATED, 1);
	}
}

void
walspeed_reads_await(WalspeedSlot *slot)
{
	for (int i = 0; i < slot->async_reads; i++)
	{
		int64		since_ns = walspeed_now_ns();

		walspeed_async_finish_oldest();
		walspeed_depth_waited(since_ns);
	}
}

void
walspeed_reads_retire(WalspeedSlot *slot)
{
	blocks_examined -= slot->blocks;
	outstanding -= slot->hints + slot->async_reads;
	for (int id = 0; slot->brings >> id != 0; id++)
		if (slot->brings >> id & 1)
		{
			const DecodedBkpBlock *block = &slot->record->blocks[id];
			BufferTag	tag;

			InitBufferTag(&tag, &block->rlocator, block->forknum, block->blkno);
			coming_delete(coming, tag);
		}
}

/* Brings pg_stat_recovery_prefetch up to date. */
void
walspeed_reads_report(int wal_distance)
{
	unreported.wal_distance = wal_distance;
	unreported.block_distance = blocks_examined;
	unreported.io_depth = outstanding;
	walspeed_prefetch_stats_add(&unreported);
	memset(&unreported, 0, sizeof(unreported));
}
