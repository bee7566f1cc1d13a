/*-------------------------------------------------------------------------
 *
 * head_start.c
 *	  Begins on the longest chains while the analysis is still making them.
 *
 * A page that most transactions changed has the longest chain, which one process
 * must apply, and it is also the first that clients will want. So the analysis
 * offers the beginning of such a chain to the rebuilders. They apply it to a copy
 * of the page in a slot here, and whoever rebuilds the page goes on from there.
 *
 * Only a chain that begins by replacing its page is offered. It needs no file,
 * and its copy is in no buffer, so nothing else can be affected. The page stays
 * pending, and a slot may be given up at any time.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "walspeed/core/faults.h"
#include "walspeed/core/helpers.h"
#include "walspeed/core/injection.h"
#include "walspeed/replay/restart/head_start.h"

#define SLOTS 8

typedef struct Slot
{
	/* Held to change "chain", and for as long as its links are being read. */
	LWLock		lock;
	WalspeedCell chain;
	pg_atomic_uint32 offered;	/* links that will not change */
	WalspeedPartialPage page;
} Slot;

static Slot *slots;

/* The index has made its tranches by now. */
static void
init_shmem(void *memory)
{
	slots = memory;
	for (int i = 0; i < SLOTS; i++)
	{
		LWLockInitialize(&slots[i].lock, walspeed_chains->fork_tranche);
		pg_atomic_init_u32(&slots[i].offered, 0);
	}
}

const WalspeedShmem walspeed_head_start_shmem = {
	.name = "walspeed head starts",
	.size = SLOTS * sizeof(Slot),
	.init = init_shmem,
};

static Slot *
slot_of(const WalspeedChain *chain)
{
	for (int i = 0; i < SLOTS; i++)
		if (slots[i].chain == walspeed_cell_number(chain))
			return &slots[i];
	return NULL;
}

/* The lock is not fair, so a rebuilder would take it for step after step. */
static void
withdraw_and_lock(Slot *slot)
{
	pg_atomic_write_u32(&slot->offered, 0);
	LWLockAcquire(&slot->lock, LW_EXCLUSIVE);
}

static void
assign(Slot *slot, WalspeedCell chain)
{
	withdraw_and_lock(slot);
	slot->chain = chain;
	slot->page.applied = 0;
	LWLockRelease(&slot->lock);
}

static uint32
worth(const Slot *slot)
{
	WalspeedChain *chain = walspeed_cell(slot->chain);

	return walspeed_chain_is_pending(chain) ? chain->length : 0;
}

/* Takes a free slot, or that of a much shorter chain. */
static Slot *
claim(const WalspeedChain *chain)
{
	Slot	   *least = &slots[0];

	for (int i = 1; i < SLOTS; i++)
		if (worth(&slots[i]) < worth(least))
			least = &slots[i];
	if (worth(least) >= chain->length / 2)
		return NULL;
	assign(least, walspeed_cell_number(chain));
	return least;
}

/* The end of the round must already cover the chain's last record. */
void
walspeed_head_start_offer(WalspeedChain *chain)
{
	Slot	   *slot;

	if (!chain->from_scratch || ((slot = slot_of(chain)) == NULL && (slot = claim(chain)) == NULL))
		return;

	/* Pairs with the read in advance(), which must see the links. */
	pg_atomic_write_membarrier_u32(&slot->offered, chain->length);
	(void) walspeed_helper_wake(WALSPEED_REBUILDER);
	WALSPEED_INJECTION_WAIT("analysis-awaits-head-start", slot->page.applied < chain->length);
}

/* The chain is about to begin again, and to overwrite its links. */
void
walspeed_head_start_forget(WalspeedChain *chain)
{
	Slot	   *slot = slot_of(chain);

	if (slot != NULL && !WALSPEED_FAULT(STALE_HEAD_START))
		assign(slot, WALSPEED_NO_CELL);
}

/* The index is about to be emptied. */
void
walspeed_head_start_forget_all(void)
{
	Assert(LWLockHeldByMeInMode(&walspeed_chains->lock, LW_EXCLUSIVE));
	for (int i = 0; i < SLOTS; i++)
		assign(&slots[i], WALSPEED_NO_CELL);
}

/* One step at a time, since the analysis or a client may be waiting for the lock. */
static bool
advance(Slot *slot)
{
	uint32		offered = pg_atomic_read_membarrier_u32(&slot->offered);

	if (slot->page.applied >= offered || !walspeed_chain_is_pending(walspeed_cell(slot->chain)))
		return false;
	WALSPEED_INJECTION_POINT("head-start-advances");
	walspeed_chain_reader_map();
	walspeed_rebuild_part(walspeed_cell(slot->chain), &slot->page, WALSPEED_HEAD_START_STEP);
	return true;
}

/* Applies some of what has been offered. Returns false if there was nothing to do. */
bool
walspeed_head_start_advance(void)
{
	bool		advanced = false;

	LWLockAcquire(&walspeed_chains->lock, LW_SHARED);
	for (int i = 0; i < SLOTS; i++)
		if (LWLockConditionalAcquire(&slots[i].lock, LW_EXCLUSIVE))
		{
			advanced |= advance(&slots[i]);
			LWLockRelease(&slots[i].lock);
		}
	LWLockRelease(&walspeed_chains->lock);
	return advanced;
}

/*
 * For the process that is about to rebuild the page. Returns its head start,
 * which then advances no further, or NULL.
 */
const WalspeedPartialPage *
walspeed_head_start_take(const WalspeedChain *chain)
{
	Slot	   *slot;

	if (likely(chain->length < WALSPEED_HEAD_START_STEP) || (slot = slot_of(chain)) == NULL)
		return NULL;
	withdraw_and_lock(slot);
	LWLockRelease(&slot->lock);
	if (slot->page.applied == 0)
		return NULL;
	elog(DEBUG1, "walspeed: block %u has a head start of %u out of %u records",
		 chain->block, slot->page.applied, chain->length);
	return &slot->page;
}
