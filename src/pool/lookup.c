/*-------------------------------------------------------------------------
 *
 * lookup.c
 *	  Finds a small relation's buffers without scanning the pool.
 *
 * Outside recovery, PostgreSQL scans every buffer header to drop or flush a
 * relation, since it cannot tell which blocks to look up. The census can. Each
 * seam here returns false to leave the work to that scan.
 *
 * Like the scan, a look-up relies on the caller's lock to keep other processes
 * from loading more of the relation, and to order their earlier loads before it.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlogutils.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/rel.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/settings.h"
#include "walspeed/core/shmem.h"
#include "walspeed/core/stats.h"
#include "walspeed/pool/crosscheck.h"
#include "walspeed/pool/lookup.h"
#include "walspeed/pool/write.h"
#include "walspeed/seams.h"

/*
 * The postmaster sets this up with the buffer pool, or never, and every process
 * inherits it. A census begun later would lack the buffers that were there.
 */
static WalspeedCensus census;

/* In the process that runs redo: replay has asked for look-ups. */
static bool wanted_by_redo;

/* With both of its users off, the buffer pool does exactly what stock's does. */
static bool
census_is_wanted(void)
{
	return IsPostmasterEnvironment &&
		(walspeed_engine_setting != WALSPEED_ENGINE_STOCK || walspeed_replay_enabled);
}

static void
init_shmem(void *memory)
{
	if (census_is_wanted())
		walspeed_census_init(&census,
							 walspeed_shmem_map("walspeed census", walspeed_census_size(NBuffers)),
							 NBuffers);
}

const WalspeedShmem walspeed_lookup_shmem = {
	.init = init_shmem,
};

/*
 * The stock engine is the operator's way back to PostgreSQL's own code, here too.
 * In recovery PostgreSQL looks up by itself, by the file sizes that redo caches.
 */
bool
walspeed_lookup_enabled(void)
{
	return census.cells != NULL && walspeed_engine_setting != WALSPEED_ENGINE_STOCK && !InRecovery;
}

void
walspeed_lookup_for_redo(bool wanted)
{
	Assert(InRecovery);
	wanted_by_redo = wanted && census.cells != NULL;
}

/* For BufTableInsert(), in any process, under the exclusive mapping lock. */
void
walspeed_buffer_mapped(const BufferTag *tag)
{
	if (census.cells != NULL)
		walspeed_census_add(&census, BufTagGetRelFileLocator(tag), BufTagGetForkNum(tag), tag->blockNum);
}

/* For BufTableDelete(), under the same lock, which orders it after the addition. */
void
walspeed_buffer_unmapped(const BufferTag *tag)
{
	if (census.cells != NULL)
		walspeed_census_remove(&census, BufTagGetRelFileLocator(tag), BufTagGetForkNum(tag), tag->blockNum);
}

WalspeedResidence
walspeed_lookup_residence(RelFileLocator locator)
{
	WalspeedResidence residence;

	Assert(census.cells != NULL);
	residence = walspeed_census_read(&census, locator);
	if (WALSPEED_FAULT(LOW_BOUND) && residence.end[MAIN_FORKNUM] > 0)
		residence.end[MAIN_FORKNUM]--;
	return residence;
}

uint64
walspeed_lookup_count(const WalspeedResidence *residence)
{
	uint64		lookups = 0;

	for (ForkNumber fork = 0; fork <= MAX_FORKNUM; fork++)
		lookups += residence->end[fork];
	return lookups;
}

/*
 * Each page to be written allows two more look-ups: one costs next to nothing
 * beside a write, and unlike a scan they find the pages in order.
 */
bool
walspeed_lookup_pays(uint64 lookups, uint64 hits)
{
	bool		pays = lookups <= walspeed_bufmgr_scan_cost() + 2 * hits;

	walspeed_count(pays ? WALSPEED_BUFFER_LOOKUPS : WALSPEED_BUFFER_SCANS, 1);
	return pays;
}

/*
 * For DropRelationsAllBuffers(). None of the relations is temporary, and nobody
 * can load their pages any more. Returns true if all their buffers are gone.
 */
bool
walspeed_drop_relations(SMgrRelation *rels, int nrels)
{
	WalspeedResidence *residences;
	uint64		lookups = 0;
	bool		pays;

	if (!walspeed_lookup_enabled() && !wanted_by_redo)
		return false;

	/*
	 * Read each bound once. A large relation in the same cell could raise it,
	 * and we would make far more look-ups than we had decided on.
	 */
	residences = palloc_array(WalspeedResidence, nrels);
	for (int i = 0; i < nrels; i++)
	{
		residences[i] = walspeed_lookup_residence(rels[i]->smgr_rlocator.locator);
		if (WALSPEED_FAULT(FILE_SIZE_BOUND))
			residences[i].end[MAIN_FORKNUM] =
				smgrexists(rels[i], MAIN_FORKNUM) ? smgrnblocks(rels[i], MAIN_FORKNUM) : 0;
		lookups += walspeed_lookup_count(&residences[i]);
	}

	pays = walspeed_lookup_pays(lookups, 0);
	if (pays)
	{
		for (int i = 0; i < nrels; i++)
			for (ForkNumber fork = 0; fork <= MAX_FORKNUM; fork++)
				walspeed_bufmgr_drop_range(rels[i], fork, 0, residences[i].end[fork]);
		walspeed_crosscheck_dropped(rels, nrels);
	}
	pfree(residences);
	return pays;
}

/*
 * For DropRelationBuffers(), in a critical section, so this must not allocate. The
 * relation is locked and not temporary. Returns true if no fork has a buffer left
 * at or above its block in "firsts".
 */
bool
walspeed_drop_tails(SMgrRelation rel, const ForkNumber *forks, int nforks, const BlockNumber *firsts)
{
	WalspeedResidence residence;
	uint64		lookups = 0;

	if (!walspeed_lookup_enabled())
		return false;

	residence = walspeed_lookup_residence(rel->smgr_rlocator.locator);
	for (int i = 0; i < nforks; i++)
		lookups += Max(residence.end[forks[i]], firsts[i]) - firsts[i];
	if (!walspeed_lookup_pays(lookups, 0))
		return false;

	for (int i = 0; i < nforks; i++)
	{
		walspeed_bufmgr_drop_range(rel, forks[i], firsts[i], residence.end[forks[i]]);
		walspeed_crosscheck_truncated(rel, forks[i], firsts[i]);
	}
	return true;
}

/*
 * For FlushRelationBuffers(). The relation is not temporary. Returns true if the
 * kernel has all its pages, though they may not be synced.
 */
bool
walspeed_flush_relation(Relation relation)
{
	SMgrRelation rel = RelationGetSmgr(relation);
	WalspeedResidence residence;

	/* An extension may call that without the lock that keeps the bound true. */
	if (!walspeed_lookup_enabled() || !CheckRelationLockedByMe(relation, AccessExclusiveLock, false))
		return false;

	residence = walspeed_lookup_residence(rel->smgr_rlocator.locator);
	if (!walspeed_lookup_pays(walspeed_lookup_count(&residence), 0))
		return false;

	for (ForkNumber fork = 0; fork <= MAX_FORKNUM; fork++)
		walspeed_write_range(rel, fork, 0, residence.end[fork]);
	walspeed_crosscheck_flushed(&rel, 1);
	return true;
}
