/*-------------------------------------------------------------------------
 *
 * crosscheck.c
 *	  With assertions on, scans the pool for what look-ups should have found.
 *
 * A buffer that a look-up misses does its harm much later, if at all: it is
 * written into a file that is gone, or its change is left out of a sync. The scan
 * makes every test that drops or flushes a relation notice at once.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "storage/buf_internals.h"
#include "walspeed/pool/crosscheck.h"

#ifdef USE_ASSERT_CHECKING

/* Buffers that must not exist. */
typedef struct Forbidden
{
	const RelFileLocator *locators; /* sorted */
	int			nlocators;
	ForkNumber	fork;			/* InvalidForkNumber for all */
	BlockNumber first;
	uint32		flag;			/* only those with this BM_* flag set */
} Forbidden;

static int
compare_locators(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(RelFileLocator));
}

static bool
is_forbidden(const Forbidden *forbidden, const BufferTag *tag, uint32 state)
{
	RelFileLocator locator = BufTagGetRelFileLocator(tag);

	return (state & forbidden->flag) && tag->blockNum >= forbidden->first &&
		(forbidden->fork == InvalidForkNumber || forbidden->fork == BufTagGetForkNum(tag)) &&
		bsearch(&locator, forbidden->locators, forbidden->nlocators, sizeof(locator), compare_locators);
}

static void
scan_pool(const Forbidden *forbidden)
{
	for (int id = 0; id < NBuffers; id++)
	{
		BufferDesc *buffer = GetBufferDescriptor(id);
		BufferTag	tag;
		uint32		state;

		if (!is_forbidden(forbidden, &buffer->tag, pg_atomic_read_u32(&buffer->state)))
			continue;

		/* Read without the lock, a changing tag can look like any other. */
		state = LockBufHdr(buffer);
		tag = buffer->tag;
		UnlockBufHdr(buffer, state);
		if (is_forbidden(forbidden, &tag, state))
			elog(PANIC, "look-ups missed the %s for block %u of relation \"%s\"",
				 forbidden->flag == BM_DIRTY ? "dirty buffer" : "buffer", tag.blockNum,
				 relpathperm(BufTagGetRelFileLocator(&tag), BufTagGetForkNum(&tag)).str);
	}
}

static void
scan_for_relations(SMgrRelation *rels, int nrels, uint32 flag)
{
	RelFileLocator *locators = palloc_array(RelFileLocator, nrels);
	Forbidden	forbidden = {locators, nrels, InvalidForkNumber, 0, flag};

	for (int i = 0; i < nrels; i++)
		locators[i] = rels[i]->smgr_rlocator.locator;
	qsort(locators, nrels, sizeof(RelFileLocator), compare_locators);
	scan_pool(&forbidden);
	pfree(locators);
}

void
walspeed_crosscheck_flushed(SMgrRelation *rels, int nrels)
{
	scan_for_relations(rels, nrels, BM_DIRTY);
}

void
walspeed_crosscheck_dropped(SMgrRelation *rels, int nrels)
{
	scan_for_relations(rels, nrels, BM_TAG_VALID);
}

void
walspeed_crosscheck_truncated(SMgrRelation rel, ForkNumber fork, BlockNumber first)
{
	Forbidden	forbidden = {&rel->smgr_rlocator.locator, 1, fork, first, BM_TAG_VALID};

	scan_pool(&forbidden);
}

#endif							/* USE_ASSERT_CHECKING */
