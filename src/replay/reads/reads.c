/*-------------------------------------------------------------------------
 *
 * reads.c
 *	  Decides which pages to read ahead of redo.
 *
 * The window shows us each record some time before redo applies it. For each
 * page that is not in the pool, we start a read, unless a record will overwrite
 * the whole page first. A read is either a hint to the kernel or an
 * asynchronous read into shared buffers.
 *
 * Reading a page that exists, between two records, is what a query on a standby
 * may do at any time, so it is safe whatever follows: a drop or a truncation
 * waits for the read and discards the buffer. Only records that replace files
 * behind the pool's back are different, and the window ends at those.
 *
 *	async.c				asynchronous reads
 *	depth.c				which kind of read, and how many at once
 *	depth_policy.c		the rule for how many
 *	dense_policy.c		when to hint a page's neighbours too
 *	prefetcher_access.c	pg_stat_recovery_prefetch
 *
 * All state here is the startup process's. docs/internals/replay.md has the
 * design.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlogrecovery.h"
#include "pgstat.h"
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

int64		walspeed_reads_unreported_hits;

static struct coming_hash *coming;
static int	outstanding;		/* reads started for records not yet applied */
static int	blocks_examined;	/* in records not yet applied */
static WalspeedPrefetchStats unreported;
static WalspeedDensity density;

/* replay.c calls this before the window examines any record. */
void
walspeed_reads_begin(void)
{
	coming = coming_create(TopMemoryContext, 256, NULL);
}

/*
 * replay.c calls this once every record that was examined has been retired.
 */
void
walspeed_reads_end(void)
{
	Assert(coming->members == 0 && outstanding == 0);
	coming_destroy(coming);
	coming = NULL;
}

/*
 * The window asks whether looking further ahead would start useful reads. If
 * more than a quarter of the pool turns over first, a page may be evicted
 * again before redo gets to it.
 */
bool
walspeed_reads_want_more(void)
{
	return outstanding < walspeed_depth.depth && coming->members < NBuffers / 4;
}

/*
 * The window asks whether the next record must wait to be examined, because
 * no more reads may start. A record is examined only once, so its pages would
 * otherwise never be read ahead.
 */
bool
walspeed_reads_are_full(void)
{
	if (walspeed_depth.depth == 0 || outstanding < walspeed_depth.depth)
		return false;
	walspeed_depth.limited = true;
	return true;
}

/*
 * Is the page missing from the pool, and will the first record in the window
 * that needs it overwrite all of it? The answer holds until the next record
 * is retired.
 */
bool
walspeed_reads_will_overwrite(const RelFileLocator *file, ForkNumber fork, BlockNumber block)
{
	BufferTag	tag;
	Coming	   *page;

	InitBufferTag(&tag, file, fork, block);
	page = coming_lookup(coming, tag);
	return page != NULL && page->overwritten;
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

/*
 * A record in the window may name a block that an earlier one has yet to
 * create.
 */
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

		/* Redo will find this page in the pool, but it counts as read. */
		walspeed_reads_unreported_hits--;
		walspeed_replay_count(WALSPEED_REPLAY_ASYNC_READS, 1);
		walspeed_reads_buffer_taken();
	}
	outstanding++;
	unreported.prefetch++;
	return true;
}

/* Will redo replace the whole page without reading it? */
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

	/*
	 * Init forks are copied from their files at the end of recovery, and are
	 * kept out of the pool.
	 */
	if (outstanding >= walspeed_depth.depth || block->forknum == INIT_FORKNUM)
		return false;

	buffer = walspeed_pool_look_up(tag);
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

/*
 * Starts reads for the missing pages of a record that has just been admitted,
 * and notes in the slot where the others are. The caller must hold no lock on
 * a page, since getting a buffer may write another.
 */
void
walspeed_reads_examine(WalspeedSlot *slot)
{
	const DecodedXLogRecord *record = slot->record;

	Assert(slot->blocks == 0 && slot->brings == 0);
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

/* Repeats the hints of a record that is examined and not yet applied. */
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

/*
 * Waits for the record's asynchronous reads. The window must call this once,
 * before the record is applied, and for records in the order in which they
 * were examined.
 */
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

/*
 * Forgets an examined record, whose reads must have been awaited. That makes
 * room for more reads.
 */
void
walspeed_reads_retire(WalspeedSlot *slot)
{
	blocks_examined -= slot->blocks;
	outstanding -= slot->hints + slot->async_reads;
	Assert(blocks_examined >= 0 && outstanding >= 0);
	for (int id = 0; slot->brings >> id != 0; id++)
		if (slot->brings >> id & 1)
		{
			const DecodedBkpBlock *block = &slot->record->blocks[id];
			BufferTag	tag;

			InitBufferTag(&tag, &block->rlocator, block->forknum, block->blkno);
			coming_delete(coming, tag);
		}
}

/*
 * Brings pg_stat_recovery_prefetch and the hits of pg_stat_io up to date.
 * "wal_distance" is the length of the window in bytes.
 */
void
walspeed_reads_report(int wal_distance)
{
	unreported.wal_distance = wal_distance;
	unreported.block_distance = blocks_examined;
	unreported.io_depth = outstanding;
	walspeed_prefetch_stats_add(&unreported);
	memset(&unreported, 0, sizeof(unreported));

	if (walspeed_reads_unreported_hits > 0)
	{
		pgstat_count_io_op(IOOBJECT_RELATION, IOCONTEXT_NORMAL, IOOP_HIT, walspeed_reads_unreported_hits, 0);
		walspeed_reads_unreported_hits = 0;
	}
}
