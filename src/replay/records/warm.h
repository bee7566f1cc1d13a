/*-------------------------------------------------------------------------
 *
 * warm.h
 *	  Brings what redo will touch into the processor's cache.
 *
 * Replay of cached pages mostly waits for memory, in a chain: the guess leads
 * to the buffer, the page's header to a line pointer, and that to the tuple.
 * window.c takes each record through one link at a time, some records before
 * redo gets to it. Each step reads only what the step before it has asked for,
 * so none waits.
 *
 * Pages are read with no pin or lock, and may hold anything. That is safe
 * because what is read only ever yields an address within the page, which is
 * prefetched and never used.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_WARM_H
#define WALSPEED_REPLAY_WARM_H

#include "access/heapam_xlog.h"
#include "access/htup_details.h"
#include "access/rmgr.h"
#include "storage/bufpage.h"
#include "walspeed/pool/guess.h"
#include "walspeed/pool/prefetch.h"
#include "walspeed/replay/reads/slot.h"

/* The first step asks for the guesses of the record's pages. */
static inline void
walspeed_warm_entries(const DecodedXLogRecord *record)
{
	for (int id = 0; id <= record->max_block_id; id++)
		if (record->blocks[id].in_use)
			walspeed_warm_line(walspeed_guess_entry(&record->blocks[id].rlocator,
													record->blocks[id].forknum,
													record->blocks[id].blkno));
}

/* The second step asks for the descriptors of the guessed buffers. */
static inline void
walspeed_warm_descriptors(const DecodedXLogRecord *record)
{
	for (int id = 0; id <= record->max_block_id; id++)
		if (record->blocks[id].in_use)
		{
			Buffer		buffer = *walspeed_guess_entry(&record->blocks[id].rlocator,
													   record->blocks[id].forknum,
													   record->blocks[id].blkno);

			if (BufferIsValid(buffer))
				walspeed_warm_line(GetBufferDescriptor(buffer - 1));
		}
}

/*
 * The third step, for a record that has been examined, asks for the page
 * headers and the first line pointers.
 */
static inline void
walspeed_warm_headers(const WalspeedSlot *slot)
{
	for (int i = 0; i < WALSPEED_SLOT_BUFFERS; i++)
		if (BufferIsValid(slot->buffers[i]))
			walspeed_warm_range(BufferGetPage(slot->buffers[i]), 0, 5 * WALSPEED_CACHE_LINE);
}

/* The tuple that the record changes, if it is the kind that names one. */
static inline void
walspeed_warm_old_tuple(const WalspeedSlot *slot)
{
	const DecodedXLogRecord *record = slot->record;
	uint8		operation = record->header.xl_info & XLOG_HEAP_OPMASK;
	Buffer		buffer = slot->buffers[0];
	OffsetNumber number;
	ItemIdData	item;

	/* These begin alike. */
	StaticAssertDecl(offsetof(xl_heap_update, old_offnum) == offsetof(xl_heap_delete, offnum) &&
					 offsetof(xl_heap_lock, offnum) == offsetof(xl_heap_delete, offnum),
					 "heap records have changed");

	if (operation == XLOG_HEAP_UPDATE && BufferIsValid(slot->buffers[1]))
		buffer = slot->buffers[1];
	else if (operation != XLOG_HEAP_UPDATE && operation != XLOG_HEAP_HOT_UPDATE &&
			 operation != XLOG_HEAP_DELETE && operation != XLOG_HEAP_LOCK)
		return;
	if (!BufferIsValid(buffer) || record->main_data_len < SizeOfHeapDelete)
		return;

	number = ((xl_heap_delete *) record->main_data)->offnum;
	if (number < FirstOffsetNumber || number > MaxHeapTuplesPerPage)
		return;
	item = *PageGetItemId(BufferGetPage(buffer), number);
	walspeed_warm_range(BufferGetPage(buffer), item.lp_off, item.lp_off + Min(item.lp_len, 256));
}

/*
 * The last step asks for the parts of the page that this kind of record
 * changes.
 */
static inline void
walspeed_warm_contents(const WalspeedSlot *slot)
{
	const DecodedXLogRecord *record = slot->record;
	const char *page;
	uint32		upper;
	uint8		operation = record->header.xl_info & XLOG_HEAP_OPMASK;

	if (record->header.xl_rmid == RM_HEAP_ID)
		walspeed_warm_old_tuple(slot);
	if (!BufferIsValid(slot->buffers[0]))
		return;
	page = BufferGetPage(slot->buffers[0]);
	upper = ((PageHeader) page)->pd_upper;

	if (record->header.xl_rmid == RM_HEAP2_ID &&
		(operation == XLOG_HEAP2_PRUNE_ON_ACCESS || operation == XLOG_HEAP2_PRUNE_VACUUM_SCAN))
	{
		/* Pruning moves most tuples. A page that is pruned often is at hand. */
		walspeed_warm_range(page, upper, BLCKSZ);
	}
	else
	{
		/*
		 * New items go below pd_upper, and shift the line pointers of an
		 * index.
		 */
		walspeed_warm_range(page, upper - Min(upper, 128), upper);
		if (record->header.xl_rmid == RM_BTREE_ID)
			walspeed_warm_range(page, 5 * WALSPEED_CACHE_LINE, ((PageHeader) page)->pd_lower);
	}
}

#endif							/* WALSPEED_REPLAY_WARM_H */
