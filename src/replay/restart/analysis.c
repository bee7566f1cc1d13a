/*-------------------------------------------------------------------------
 *
 * analysis.c
 *	  Turns the records that recovery reads into chains.
 *
 * PostgreSQL's loop reads and checks every record as always, and so finds the
 * same end of WAL. It asks here before each redo. A record that changes relation
 * pages is added to their chains instead of being applied. All others, such as
 * commits, are applied at once.
 *
 * All state here is the startup process's.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/heapam_xlog.h"
#include "access/visibilitymapdefs.h"
#include "access/xlog_internal.h"
#include "catalog/storage_xlog.h"
#include "commands/dbcommands_xlog.h"
#include "miscadmin.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/helpers.h"
#include "walspeed/core/injection.h"
#include "walspeed/os/clock.h"
#include "walspeed/os/cpu.h"
#include "walspeed/os/memory.h"
#include "walspeed/pool/prefetch.h"
#include "walspeed/replay/restart/analysis.h"
#include "walspeed/replay/restart/catch_up.h"
#include "walspeed/replay/restart/files.h"
#include "walspeed/replay/restart/head_start.h"
#include "walspeed/replay/restart/mode.h"
#include "walspeed/replay/restart/pending.h"
#include "walspeed/replay/stats.h"
#include "walspeed/replay/writes/behind.h"
#include "walspeed/seams.h"

#define HEAP_BLOCKS_PER_MAP_PAGE \
	((BLCKSZ - MAXALIGN(SizeOfPageHeaderData)) * BITS_PER_BYTE / BITS_PER_HEAPBLOCK)

#define MAX_WARMED 64

#define MIN_ROUND_WAL ((uint64) 64 * 1024 * 1024)

static XLogRecPtr last_checkpoint;	/* the record that pg_control names */
static uint64 round_wal;		/* the most that a round may cover */
static bool pool_has_pages;
static bool offers_head_starts;
static uint64 links;			/* that this round has made */
static uint64 superseded;		/* those of them that an image has made
								 * needless */
static int64 rebuild_ns;

static void
begin_round(XLogRecPtr lsn)
{
	walspeed_chains->start = walspeed_chains->end = lsn;
}

/* "lsn" is the start of the first record. */
void
walspeed_analysis_begin(const ControlFileData *control, XLogRecPtr lsn)
{
	uint64		memory = walspeed_memory_size();
	uint64		buffers = (uint64) NBuffers * BLCKSZ;

	/*
	 * Chains jump all over their WAL, which must therefore stay in the
	 * kernel's cache.
	 */
	round_wal = Min(Max((memory - Min(buffers, memory)) / 2, MIN_ROUND_WAL), WALSPEED_MAX_ROUND_WAL);
	last_checkpoint = control->checkPoint;

	/* On one processor they could only delay the opening. */
	offers_head_starts = walspeed_cpu_count() > 1 || WALSPEED_INJECTED("analysis-awaits-head-start");
	walspeed_chains->tli = control->checkPointCopy.ThisTimeLineID;
	begin_round(lsn);
	walspeed_helper_summon(WALSPEED_REBUILDER);
	walspeed_analysing = true;
}

static void
hand_over_round(void)
{
	walspeed_replay_count(WALSPEED_REPLAY_RECORDS_SUPERSEDED, superseded);
	links = superseded = 0;
	walspeed_catch_up_begin();
}

/* Afterwards the buffer pool and the files are as stock's redo would have them. */
static void
complete_round(void)
{
	ErrorContextCallback *context = error_context_stack;
	int64		start_ns = walspeed_now_ns();

	if (pg_atomic_read_u64(&walspeed_chains->bytes) == 0)
		return;

	/* An error would not be about the record at which we stand. */
	error_context_stack = NULL;
	hand_over_round();
	walspeed_catch_up_complete();
	error_context_stack = context;
	pool_has_pages = true;
	rebuild_ns += walspeed_now_ns() - start_ns;
}

static void
next_round(XLogRecPtr lsn)
{
	complete_round();

	/*
	 * Otherwise the next round would write them one by one, as it evicts
	 * them.
	 */
	walspeed_write_rest(NULL);
	begin_round(lsn);
}

/* The rest of WAL is applied record by record, beginning with the present one. */
static void
go_on_serially(const char *reason)
{
	walspeed_restart_stay_closed(WALSPEED_RESTART_SERIAL, reason);
	walspeed_analysis_end();
}

/*
 * At the end of WAL. If the server is to open early, this starts the catch-up.
 * Otherwise it rebuilds every page.
 */
void
walspeed_analysis_end(void)
{
	Assert(walspeed_analysing);
	WALSPEED_INJECTION_POINT("analysis-ends");
	if (walspeed_replay_stats->restart == WALSPEED_RESTART_INSTANT)
		hand_over_round();
	else
	{
		complete_round();
		walspeed_helper_dismiss(WALSPEED_REBUILDER);
	}
	walspeed_analysing = false;
}

double
walspeed_analysis_rebuild_seconds(void)
{
	return (double) rebuild_ns / NS_PER_S;
}

/* Guesses how long the pages will take to rebuild, if the rest of WAL is like this round's. */
double
walspeed_analysis_seconds_put_off(uint64 wal_left)
{
	double		growth = 1 + (double) wal_left / Max(walspeed_chains->end - walspeed_chains->start, XLOG_BLCKSZ);

	return growth * walspeed_catch_up_seconds(links - superseded, walspeed_pages_pending());
}

static inline void
begin_chain(WalspeedChain *chain, bool from_scratch)
{
	if (unlikely(chain->length >= WALSPEED_HEAD_START_STEP))
		walspeed_head_start_forget(chain);
	walspeed_chain_begin(chain, from_scratch);
}

/*
 * "creates" says that stock's redo would extend the file to reach the page, and
 * "replaces" that it would not look at what the page held.
 */
static inline void
link_page(const RelFileLocator *file, ForkNumber number, BlockNumber block, XLogRecPtr lsn, bool creates, bool replaces)
{
	WalspeedFork *fork = walspeed_fork_enter(file, number);
	WalspeedChain *chain = walspeed_chain_enter(fork, block);

	fork->unsettled = true;
	if (creates)
		fork->extent = Max(fork->extent, block + 1);
	if (!walspeed_chain_is_pending(chain))
	{
		if (pool_has_pages)
			walspeed_pending_evict(chain);
		begin_chain(chain, replaces);
	}
	else if (replaces)
	{
		superseded += chain->length;
		begin_chain(chain, true);
	}
	walspeed_chain_append(chain, lsn);
	links++;
	if (unlikely(chain->length % WALSPEED_HEAD_START_STEP == 0) && offers_head_starts)
		walspeed_head_start_offer(chain);
}

static void
link_map_page(XLogReaderState *record, int heap_block_id)
{
	const DecodedBkpBlock *heap = XLogRecGetBlock(record, heap_block_id);

	if (!WALSPEED_FAULT(NO_MAP_CHAIN))
		link_page(&heap->rlocator, VISIBILITYMAP_FORKNUM, heap->blkno / HEAP_BLOCKS_PER_MAP_PAGE,
				  record->ReadRecPtr, true, false);
}

static inline void
link_map_unless_named(XLogReaderState *record, bool clears, int heap_block_id, int map_block_id)
{
	if (clears && !XLogRecHasBlockRef(record, map_block_id))
		link_map_page(record, heap_block_id);
}

static inline void
link_maps_of_update(XLogReaderState *record)
{
	uint8		flags = ((xl_heap_update *) XLogRecGetData(record))->flags;

	if (XLogRecHasBlockRef(record, HEAP_UPDATE_BLKREF_VM_NEW) || XLogRecHasBlockRef(record, HEAP_UPDATE_BLKREF_VM_OLD))
		return;
	if (flags & XLH_UPDATE_OLD_ALL_VISIBLE_CLEARED)
		link_map_page(record, XLogRecHasBlockRef(record, HEAP_UPDATE_BLKREF_HEAP_OLD) ?
					  HEAP_UPDATE_BLKREF_HEAP_OLD : HEAP_UPDATE_BLKREF_HEAP_NEW);
	if (flags & XLH_UPDATE_NEW_ALL_VISIBLE_CLEARED)
		link_map_page(record, HEAP_UPDATE_BLKREF_HEAP_NEW);
}

/* A heap record may clear bits in a page of the visibility map that it does not name. */
static inline void
link_unnamed_maps(XLogReaderState *record)
{
	const void *data = XLogRecGetData(record);
	uint8		operation = XLogRecGetInfo(record) & XLOG_HEAP_OPMASK;

	if (XLogRecGetRmid(record) == RM_HEAP2_ID)
	{
		if (operation == XLOG_HEAP2_MULTI_INSERT)
			link_map_unless_named(record, ((const xl_heap_multi_insert *) data)->flags & XLH_INSERT_ALL_VISIBLE_CLEARED,
								  HEAP_MULTI_INSERT_BLKREF_HEAP, HEAP_MULTI_INSERT_BLKREF_VM);
		else if (operation == XLOG_HEAP2_LOCK_UPDATED)
			link_map_unless_named(record, ((const xl_heap_lock_updated *) data)->flags & XLH_LOCK_ALL_FROZEN_CLEARED,
								  HEAP_LOCK_BLKREF_HEAP, HEAP_LOCK_BLKREF_VM);
	}
	else if (operation == XLOG_HEAP_UPDATE || operation == XLOG_HEAP_HOT_UPDATE)
		link_maps_of_update(record);
	else if (operation == XLOG_HEAP_INSERT)
		link_map_unless_named(record, ((const xl_heap_insert *) data)->flags & XLH_INSERT_ALL_VISIBLE_CLEARED,
							  HEAP_INSERT_BLKREF_HEAP, HEAP_INSERT_BLKREF_VM);
	else if (operation == XLOG_HEAP_DELETE)
		link_map_unless_named(record, ((const xl_heap_delete *) data)->flags & XLH_DELETE_ALL_VISIBLE_CLEARED,
							  HEAP_DELETE_BLKREF_HEAP, HEAP_DELETE_BLKREF_VM);
	else if (operation == XLOG_HEAP_LOCK)
		link_map_unless_named(record, ((const xl_heap_lock *) data)->flags & XLH_LOCK_ALL_FROZEN_CLEARED,
							  HEAP_LOCK_BLKREF_HEAP, HEAP_LOCK_BLKREF_VM);
}

static inline void
link_record(XLogReaderState *record)
{
	RmgrId		rmid = XLogRecGetRmid(record);
	uint8		info = XLogRecGetInfo(record) & ~XLR_INFO_MASK;
	bool		sets_visible = rmid == RM_HEAP2_ID && (info & XLOG_HEAP_OPMASK) == XLOG_HEAP2_VISIBLE;

	walspeed_chains->end = record->EndRecPtr;
	for (int id = 0; id <= XLogRecMaxBlockId(record); id++)
	{
		const DecodedBkpBlock *block = XLogRecGetBlock(record, id);
		bool		replaces;

		/*
		 * A hint's record has no image if full_page_writes was off, and does
		 * nothing.
		 */
		if (!block->in_use || (rmid == RM_XLOG_ID && info == XLOG_FPI_FOR_HINT && !block->has_image))
			continue;
		replaces = block->apply_image || (block->flags & BKPBLOCK_WILL_INIT);
		link_page(&block->rlocator, block->forknum, block->blkno, record->ReadRecPtr,
				  replaces || (sets_visible && block->forknum == VISIBILITYMAP_FORKNUM), replaces);
	}
	if (rmid == RM_HEAP_ID || rmid == RM_HEAP2_ID)
		link_unnamed_maps(record);
}

/*
 * The index is too large for the processor's cache, and a record misses it for the
 * tree's leaf, the chain and the chain's end. This lets the misses of several overlap.
 */
void
walspeed_analysis_warm(const DecodedXLogRecord **records, int count)
{
	const		WalspeedCell *places[MAX_WARMED];
	WalspeedChain *chains[MAX_WARMED];
	int			found = 0;

	for (int i = 0; i < count && found < MAX_WARMED; i++)
	{
		const DecodedBkpBlock *block = &records[i]->blocks[0];

		if (records[i]->max_block_id < 0 || !block->in_use)
			continue;
		places[found] = walspeed_chain_place(walspeed_fork_find(&block->rlocator, block->forknum), block->blkno);
		if (places[found] != NULL)
			walspeed_warm_line(places[found++]);
	}
	for (int i = 0; i < found; i++)
		walspeed_warm_line(chains[i] = walspeed_cell(*places[i]));
	for (int i = 0; i < found; i++)
		if (chains[i] != NULL)
			walspeed_warm_line(walspeed_cell(chains[i]->last));
}

/* These are the managers whose routines are known to treat each page by itself. */
static inline bool
can_be_chained(RmgrId rmid)
{
	switch (rmid)
	{
		case RM_XLOG_ID:
		case RM_HEAP_ID:
		case RM_HEAP2_ID:
		case RM_BTREE_ID:
		case RM_HASH_ID:
		case RM_GIN_ID:
		case RM_GIST_ID:
		case RM_SEQ_ID:
		case RM_SPGIST_ID:
		case RM_BRIN_ID:
		case RM_GENERIC_ID:
			return true;
		default:
			return false;
	}
}

/* Returns false if there is no memory for the record even in an empty index. */
static inline bool
make_room(XLogRecPtr lsn)
{
	if (likely(lsn - walspeed_chains->start < round_wal && walspeed_chains_make_room()))
		return true;
	next_round(lsn);
	return walspeed_chains_make_room();
}

static void
before_xlog_record(XLogReaderState *record, uint8 info)
{
	if (info == XLOG_END_OF_RECOVERY)
	{
		/* In a loop of crashes, each recovery would have more WAL to replay. */
		walspeed_restart_stay_closed(WALSPEED_RESTART_PARALLEL, "no checkpoint has completed since the last crash");
	}
	else if (info == XLOG_FPW_CHANGE)
	{
		/*
		 * A page that was changed without an image would get none before its
		 * next write.
		 */
		walspeed_restart_stay_closed(WALSPEED_RESTART_PARALLEL, "full_page_writes has changed");
	}
	else if ((info == XLOG_CHECKPOINT_ONLINE || info == XLOG_CHECKPOINT_SHUTDOWN) && record->ReadRecPtr > last_checkpoint)
	{
		/*
		 * pg_rewind takes the files to have reached such a checkpoint. And as
		 * soon as it is applied, the checkpointer may make a restartpoint of
		 * it, which writes only what is in buffers.
		 */
		walspeed_restart_stay_closed(WALSPEED_RESTART_PARALLEL, "the crash came as a checkpoint was ending");
		if (!WALSPEED_FAULT(PENDING_AT_RESTARTPOINT))
			next_round(record->ReadRecPtr);
	}
}

/* Drops need nothing here: they cancel chains as they discard buffers. */
static inline void
before_applying(XLogReaderState *record)
{
	RmgrId		rmid = XLogRecGetRmid(record);
	uint8		info = XLogRecGetInfo(record) & ~XLR_INFO_MASK;

	if (rmid == RM_XLOG_ID)
		before_xlog_record(record, info);
	else if (rmid == RM_SMGR_ID && info == XLOG_SMGR_TRUNCATE)
	{
		/*
		 * Redo edits the last pages of the maps, which are rebuilt as it
		 * reads them.
		 */
		walspeed_settle_relation(&((xl_smgr_truncate *) XLogRecGetData(record))->rlocator);
		pool_has_pages = true;
	}
	else if (rmid == RM_DBASE_ID && info == XLOG_DBASE_CREATE_FILE_COPY)
	{
		/*
		 * Redo copies the files as they are, and a second recovery would do
		 * it again.
		 */
		walspeed_restart_stay_closed(WALSPEED_RESTART_PARALLEL, "the crash came as a database was being copied");
		next_round(record->ReadRecPtr);
	}
	else if (!RmgrIdIsBuiltin(rmid))
		go_on_serially("WAL holds records of an extension's resource manager");
}

/* Redo writes the pages of an init fork at once, and nothing else reads them. */
static inline bool
is_for_init_fork(XLogReaderState *record)
{
	return XLogRecGetBlock(record, XLogRecMaxBlockId(record))->forknum == INIT_FORKNUM;
}

/*
 * ApplyWalRecord() calls this while walspeed_analysing is set. Returns true if
 * the record has been chained, and false if it is to be applied now.
 */
bool
walspeed_analyse(XLogReaderState *record)
{
	if (!XLogRecHasAnyBlockRefs(record) || !RmgrIdIsBuiltin(XLogRecGetRmid(record)))
		before_applying(record);
	else if (unlikely(!can_be_chained(XLogRecGetRmid(record))))
		go_on_serially("WAL holds a kind of record that cannot be applied page by page");
	else if (unlikely(is_for_init_fork(record)))
		return false;
	else if (unlikely(!make_room(record->ReadRecPtr)))
		go_on_serially("there is no memory for the index of WAL");
	else
	{
		link_record(record);
		return true;
	}
	return false;
}
