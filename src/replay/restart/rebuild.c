/*-------------------------------------------------------------------------
 *
 * rebuild.c
 *	  Applies a chain to its page.
 *
 * PostgreSQL's own redo routines do the work. None of them carries bytes from one
 * page to another, or looks at the state of a transaction. So a routine that is
 * given the real page for one block, and scratch pages for the record's others,
 * makes of that page what it would have in an ordinary recovery.
 *
 * The routines want buffers. We pass our pages off as local buffers, which nobody
 * else can see and on which locks do nothing. For the length of a chain, our pool
 * of those therefore replaces the session's. Meanwhile nothing else may run in
 * this process: no interrupt, and no use of shared buffers.
 *
 * Each process has its own copy of the static variables.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/heapam_xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogutils.h"
#include "executor/instrument.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "utils/memutils.h"
#include "utils/resowner.h"
#include "walspeed/replay/restart/localbuf_access.h"
#include "walspeed/replay/restart/rebuild.h"
#include "walspeed/replay/restart/xlogrecovery_access.h"
#include "walspeed/seams.h"

/* Slot 0 has the page, and the others are scratch. No routine holds over five. */
#define SLOTS 8
#define TARGET 0

/* What the caller had in force, and gets back whatever happens. */
typedef struct Caller
{
	ResourceOwner owner;
	MemoryContext context;
	BufferUsage usage;
	bool		in_recovery;
} Caller;

typedef struct Job
{
	WalspeedChain *chain;
	const BufferTag *tag;
	XLogReaderState *record;	/* the one being applied, if any */
	WalspeedRebuildState state;
	Caller		caller;
} Job;

bool		walspeed_rebuilding;

static Job	job;
static BufferDesc descriptors[SLOTS];
static Block blocks[SLOTS];
static int32 pins[SLOTS];
static WalspeedLocalPool pool = {SLOTS, 0, descriptors, blocks, pins};

/* The caller's owner would release our pins in the session's pool after an error. */
static ResourceOwner owner;
static MemoryContext context;

static void
prepare_process(void)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	char	   *scratch = palloc0((SLOTS - 1) * BLCKSZ);

	for (int slot = 0; slot < SLOTS; slot++)
	{
		descriptors[slot].buf_id = -slot - 2;
		pg_atomic_init_u32(&descriptors[slot].state, 0);
		blocks[slot] = slot == TARGET ? NULL : scratch + (slot - 1) * BLCKSZ;
	}

	/*
	 * RmgrStartup() would also start extensions' managers, whose records are
	 * never chained.
	 */
	for (int id = 0; id <= RM_MAX_BUILTIN_ID && !AmStartupProcess(); id++)
		if (RmgrTable[id].rm_startup != NULL)
			RmgrTable[id].rm_startup();
	context = AllocSetContextCreate(TopMemoryContext, "walspeed rebuild", ALLOCSET_DEFAULT_SIZES);
	owner = ResourceOwnerCreate(NULL, "walspeed rebuild");
	MemoryContextSwitchTo(caller);
}

/* ---- What the routines call ---- */

static inline bool
is_target(const RelFileLocator *file, ForkNumber fork, BlockNumber block)
{
	return block == job.tag->blockNum && fork == BufTagGetForkNum(job.tag) && BufTagMatchesRelFileLocator(job.tag, file);
}

static Buffer
pin(int slot)
{
	ResourceOwnerEnlarge(owner);
	(void) PinLocalBuffer(&descriptors[slot], false);
	return BufferDescriptorGetBuffer(&descriptors[slot]);
}

/*
 * The buffer has the right tag, since routines take block numbers from buffers.
 * Its LSN makes the routine think that the record has been applied, unless it
 * restores or initializes the page.
 */
static Buffer
scratch_for(const RelFileLocator *file, ForkNumber fork, BlockNumber block)
{
	for (int slot = TARGET + 1; slot < SLOTS; slot++)
		if (pins[slot] == 0)
		{
			InitBufferTag(&descriptors[slot].tag, file, fork, block);
			PageSetLSN(blocks[slot], PG_UINT64_MAX);
			return pin(slot);
		}
	elog(ERROR, "redo holds more than %d other pages at once", SLOTS - 1);
}

/* Stands in for XLogReadBufferExtended() while walspeed_rebuilding is set. */
Buffer
walspeed_rebuild_buffer(const RelFileLocator *file, ForkNumber fork, BlockNumber block, ReadBufferMode mode)
{
	if (!is_target(file, fork, block))
		return scratch_for(file, fork, block);
	job.state.page_taken = true;
	if (mode == RBM_NORMAL && PageIsNew(blocks[TARGET]))
	{
		job.state.skipped++;
		return InvalidBuffer;
	}
	return pin(TARGET);
}

/* Likewise for vm_readbuf(), by which some heap records reach a visibility map. */
Buffer
walspeed_rebuild_map_buffer(const RelFileLocator *file, BlockNumber block)
{
	Buffer		buffer = walspeed_rebuild_buffer(file, VISIBILITYMAP_FORKNUM, block, RBM_ZERO_ON_ERROR);

	if (PageIsNew(BufferGetPage(buffer)))
		PageInit(BufferGetPage(buffer), BLCKSZ, 0);
	return buffer;
}

/*
 * Likewise for XLogRecordPageWithFreeSpace(). We measure the page once, when it
 * is complete, and the catch-up stores that later. Meanwhile PageGetHeapFreeSpace()
 * spares itself a search of the page.
 */
void
walspeed_rebuild_free_space(const RelFileLocator *file, BlockNumber block)
{
	job.state.has_free_space |= is_target(file, MAIN_FORKNUM, block);
}

/* ---- Running them ---- */

/* Such a record has up to 32 images, and its routine would restore them all. */
static void
restore_image(XLogReaderState *record)
{
	for (int id = 0; id <= XLogRecMaxBlockId(record); id++)
	{
		const DecodedBkpBlock *block = XLogRecGetBlock(record, id);
		Buffer		buffer;

		if (!block->in_use || !is_target(&block->rlocator, block->forknum, block->blkno))
			continue;
		if (XLogReadBufferForRedo(record, id, &buffer) != BLK_RESTORED)
			elog(ERROR, "the record has no image of the page");
		ReleaseBuffer(buffer);
	}
}

/* The tests insist on seeing every kind of record here. */
static inline void
log_new_kind(XLogReaderState *record)
{
#ifdef USE_INJECTION_POINTS
	static bool seen[RM_N_BUILTIN_IDS][16];
	RmgrId		rmid = XLogRecGetRmid(record);
	uint8		info = XLogRecGetInfo(record);

	if (!seen[rmid][info >> 4])
		elog(DEBUG1, "walspeed: first rebuild with %s/%s", RmgrTable[rmid].rm_name, RmgrTable[rmid].rm_identify(info));
	seen[rmid][info >> 4] = true;
#endif
}

static void
apply(XLogReaderState *record)
{
	RmgrId		rmid = XLogRecGetRmid(record);

	/*
	 * No cache can hold what this record changes, since none was filled from
	 * an older page. And sending the messages would clear a backend's
	 * DatabasePath.
	 */
	if (rmid == RM_HEAP_ID && (XLogRecGetInfo(record) & XLOG_HEAP_OPMASK) == XLOG_HEAP_INPLACE)
		((xl_heap_inplace *) XLogRecGetData(record))->nmsgs = 0;

	log_new_kind(record);
	job.record = record;
	if (rmid == RM_XLOG_ID)
		restore_image(record);
	else
		RmgrTable[rmid].rm_redo(record);
	if (unlikely(XLogRecGetInfo(record) & XLR_CHECK_CONSISTENCY))
		walspeed_check_redo(record);

	/* The records before this one were left out on the strength of it. */
	if (unlikely(!job.state.page_taken && job.chain->from_scratch))
		elog(ERROR, "redo did not use the record's image of the page");
	job.record = NULL;
}

static void
enter(Page page)
{
	job.caller = (Caller)
	{
		CurrentResourceOwner, MemoryContextSwitchTo(context), pgBufferUsage, InRecovery
	};
	blocks[TARGET] = page;
	descriptors[TARGET].tag = *job.tag;
	pg_atomic_unlocked_write_u32(&descriptors[TARGET].state, 0);
	walspeed_swap_local_pool(&pool);
	CurrentResourceOwner = owner;
	InRecovery = walspeed_rebuilding = true;
}

/* This also runs after an error, and before a FATAL one aborts the transaction. */
static void
leave(int code, Datum argument)
{
	for (int slot = 0; slot < SLOTS; slot++)
		while (pins[slot] > 0)
			ReleaseBuffer(BufferDescriptorGetBuffer(&descriptors[slot]));
	walspeed_rebuilding = false;
	InRecovery = job.caller.in_recovery;
	CurrentResourceOwner = job.caller.owner;
	walspeed_swap_local_pool(&pool);
	pgBufferUsage = job.caller.usage;
	MemoryContextSwitchTo(job.caller.context);
	MemoryContextReset(context);
	walspeed_chain_reader_close();
}

static void
apply_records(Page page, uint32 count)
{
	job.state.place.left = count;
	PG_ENSURE_ERROR_CLEANUP(leave, 0);
	{
		XLogReaderState *record;

		enter(page);
		while ((record = walspeed_chain_next(&job.state.place)) != NULL)
			apply(record);
	}
	PG_END_ENSURE_ERROR_CLEANUP(leave, 0);
	leave(0, 0);
	job.state.dirty |= (pg_atomic_read_u32(&descriptors[TARGET].state) & BM_DIRTY) != 0;
}

/* Treats a damaged page as a backend's read would. */
static void
read_page(SMgrRelation file, Page page)
{
	ForkNumber	fork = BufTagGetForkNum(job.tag);
	instr_time	start = pgstat_prepare_io_time(track_io_timing);
	bool		may_zero = zero_damaged_pages || fork != MAIN_FORKNUM;
	bool		checksum_failed;
	bool		sound;

	smgrread(file, fork, job.tag->blockNum, page);
	pgstat_count_io_op_time(IOOBJECT_RELATION, IOCONTEXT_NORMAL, IOOP_READ, start, 1, BLCKSZ);
	sound = PageIsVerified(page, job.tag->blockNum,
						   PIV_LOG_LOG | (ignore_checksum_failure ? PIV_IGNORE_CHECKSUM_FAILURE : 0),
						   &checksum_failed);
	if (checksum_failed)
	{
		pgstat_prepare_report_checksum_failure(job.tag->dbOid);
		pgstat_report_checksum_failures_in_db(job.tag->dbOid, 1);
	}
	if (sound)
		return;
	ereport(may_zero ? WARNING : ERROR,
			errcode(ERRCODE_DATA_CORRUPTED),
			errmsg(may_zero ? "invalid page in block %u of relation \"%s\"; zeroing out page" :
				   "invalid page in block %u of relation \"%s\"",
				   job.tag->blockNum, relpath(file->smgr_rlocator, fork).str),
			may_zero ? 0 :
			errhint("No checkpoint can complete until the page is restored in its file, given up with \"zero_damaged_pages\", or dropped."));
	memset(page, 0, BLCKSZ);
}

static void
describe_job(void *argument)
{
	if (job.record != NULL)
		walspeed_describe_redo(job.record);
	errcontext("rebuilding block %u of relation \"%s\" from WAL after a crash", job.tag->blockNum,
			   relpathperm(BufTagGetRelFileLocator(job.tag), BufTagGetForkNum(job.tag)).str);
}

/* Returns how many of the chain's records "page" has had already. */
static uint32
begin_job(WalspeedChain *chain, const BufferTag *tag, const WalspeedPartialPage *partial, Page page)
{
	Assert(!walspeed_rebuilding && InterruptHoldoffCount > 0 && CritSectionCount == 0);
	if (unlikely(owner == NULL))
		prepare_process();
	job = (Job)
	{
		.chain = chain,.tag = tag,.state.place = walspeed_chain_read(chain)
	};
	if (partial == NULL || partial->applied == 0)
		return 0;
	job.state = partial->state;
	memcpy(page, partial->contents.data, BLCKSZ);
	return partial->applied;
}

/*
 * Applies the next records of a chain that needs no file. The caller holds the
 * index's lock. After an error, "partial" is as it was.
 */
void
walspeed_rebuild_part(WalspeedChain *chain, WalspeedPartialPage *partial, uint32 count)
{
	ErrorContextCallback callback = {error_context_stack, describe_job};
	const WalspeedFork *fork = walspeed_cell(chain->fork);
	PGAlignedBlock page = {0};
	BufferTag	tag;

	Assert(chain->from_scratch);
	InitBufferTag(&tag, &fork->locator, fork->number, chain->block);
	(void) begin_job(chain, &tag, partial, page.data);
	error_context_stack = &callback;
	apply_records(page.data, count);
	error_context_stack = callback.previous;
	partial->state = job.state;
	partial->contents = page;
	partial->applied += count;
}

/*
 * Fills "page", which nobody else may be looking at, with what recovery would
 * have made of it. Returns whether that differs from the file.
 *
 * The caller holds the index's lock, and with it interrupts. After an error the
 * page is undefined, and all else is as it was.
 */
bool
walspeed_rebuild(WalspeedChain *chain, SMgrRelation file, const BufferTag *tag,
				 const WalspeedPartialPage *head_start, Page page)
{
	ErrorContextCallback callback = {error_context_stack, describe_job};
	uint32		applied = begin_job(chain, tag, head_start, page);

	error_context_stack = &callback;
	if (!chain->from_scratch)
		read_page(file, page);
	apply_records(page, chain->length - applied);
	if (job.state.has_free_space)
		pg_atomic_write_u32(&chain->free_space, PageGetHeapFreeSpace(page));

	/*
	 * Stock says nothing. An empty page of a map has no bits to clear, and
	 * later WAL may be about to drop the page.
	 */
	if (job.state.skipped > 0 && BufTagGetForkNum(tag) == MAIN_FORKNUM && walspeed_chains->is_last)
		ereport(WARNING,
				errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("walspeed: skipped %u WAL records for a page that is empty", job.state.skipped),
				errdetail("PostgreSQL's own recovery skips them too. Unless the relation's creation was rolled back, the page's contents have been lost."),
				errhint("Check the relation with amcheck, and the storage."));
	error_context_stack = callback.previous;
	return job.state.dirty;
}
