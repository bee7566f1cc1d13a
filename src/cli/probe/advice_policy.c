/*-------------------------------------------------------------------------
 *
 * advice_policy.c
 *	  What follows from the probe's findings. Pure functions.
 *
 *-------------------------------------------------------------------------
 */
#include "c.h"

#include "walspeed/cli/probe/advice_policy.h"

/* Is what has been flushed durable, if the device does as it says? */
static WalspeedFact
flushes_are_durable(const WalspeedStorage *storage, const char **why_not)
{
	const char *name = storage->file_system;

	*why_not = NULL;
	if (storage->in_memory)
	{
		*why_not = "this storage is ordinary memory";
		return WALSPEED_NO;
	}
	if (storage->flushes_disabled && storage->volatile_cache != WALSPEED_NO)
	{
		*why_not = "a mount option turns flushes off";
		return WALSPEED_NO;
	}

	/*
	 * Others depend on a server, a lower layer, or properties that cannot be
	 * seen.
	 */
	if (strcmp(name, "ext4") != 0 && strcmp(name, "xfs") != 0 && strcmp(name, "btrfs") != 0)
	{
		*why_not = "this file system is not known to pass flushes on";
		return WALSPEED_UNKNOWN;
	}
	return WALSPEED_YES;
}

WalspeedFact
walspeed_method_is_safe(const WalspeedFindings *findings, WalspeedMethod method, const char **why_not)
{
	WalspeedFact durable = flushes_are_durable(&findings->storage, why_not);
	const WalspeedDevice *device = &findings->device;

	if (durable == WALSPEED_NO)
		return durable;
	if (method.sync == WALSPEED_SYNC_CACHE_FLUSH && !findings->storage.dax)
		*why_not = "this is not persistent memory (DAX)";
	else if ((method.direct && !device->direct_io) ||
			 (method.sync == WALSPEED_SYNC_OPEN_DIRECT && device->needs_flush != NULL))
		*why_not = device->needs_flush;
	else
		return durable;
	return WALSPEED_NO;
}

static void
conclude(WalspeedAdvice *advice, const char *verdict, const char *summary)
{
	advice->verdict = verdict;
	advice->summary = summary;
}

static void
note(WalspeedAdvice *advice, const char *text)
{
	Assert(advice->nnotes < WALSPEED_MAX_NOTES);
	advice->notes[advice->nnotes++] = text;
}

static void
advise_mapped(WalspeedAdvice *advice)
{
	advice->engine = "mapped";
	advice->method = (WalspeedMethod)
	{
		WALSPEED_SYNC_CACHE_FLUSH, false
	};
	conclude(advice, "faster",
			 "This is persistent memory, where walspeed commits with a cache flush and no system call.");
	note(advice, "Small commits gain most. Large rows can be slower than under stock.");
	note(advice, "If pg_wal does not fit here, leave it where it is and set walspeed.ring_directory to a directory here.");
}

static void
advise_disk(WalspeedAdvice *advice, const WalspeedFindings *findings)
{
	int64		latency_ns = findings->chosen.latency_ns;

	advice->engine = "disk";
	advice->method = findings->chosen.method;
	if (latency_ns == 0)
		conclude(advice, "unknown", "The storage was too slow or too busy to be measured in the time allowed.");
	else if (latency_ns < WALSPEED_NEGLIGIBLE_LATENCY_NS)
		conclude(advice, "same_as_stock",
				 "Stock PostgreSQL would commit as well here: writes are so fast that the processors are the limit.");
	else if (latency_ns <= WALSPEED_MIN_OVERLAP_LATENCY_NS)
		conclude(advice, "little_faster",
				 "Writes are too fast here for overlap to pay. Stock PostgreSQL would do about as well, unless many clients commit at once.");
	else if (findings->overlap_pays)
	{
		conclude(advice, "faster",
				 "Commits wait for this disk and its writes overlap, so walspeed should commit faster than stock with concurrent clients. A lone client gains nothing.");
		note(advice, "Overlap adds up to 30% to WAL as padding, which walspeed.padding = off stops.");
	}
	else
		conclude(advice, "little_faster",
				 "Commits wait for this disk, and walspeed can be expected only to group them. Stock PostgreSQL would do about as well with a tuned commit_delay.");

	if (latency_ns > WALSPEED_MIN_OVERLAP_LATENCY_NS && !findings->device.overlaps_flushes)
		note(advice, "walspeed overlaps writes only on ext4 and XFS.");
	if (findings->too_slow_for_startup)
		note(advice, "The short measurement that a server makes at startup ran out of time, which leaves it with buffered writes.");
	if (findings->storage.dax)
		note(advice, "This is persistent memory, but libpmem cannot be used. Install PMDK's libpmem for the mapped engine.");
}

WalspeedAdvice
walspeed_advise(const WalspeedFindings *findings)
{
	const WalspeedStorage *storage = &findings->storage;
	WalspeedAdvice advice = {0};
	const char *why_not;
	WalspeedFact durable = flushes_are_durable(storage, &why_not);

	if (durable == WALSPEED_NO)
	{
		conclude(&advice, "not_durable", storage->in_memory ?
				 "Nothing here is durable: it is ordinary memory, and is lost when the machine stops." :
				 "Nothing here is known to be durable: a mount option turns flushes off.");
		note(&advice, storage->in_memory ?
			 "Keep pg_wal and rings on other storage, under stock PostgreSQL too." :
			 "Mount the file system without nobarrier or volatile, and probe again.");
		return advice;
	}

	if (storage->dax && storage->libpmem_problem[0] == '\0')
		advise_mapped(&advice);
	else
		advise_disk(&advice, findings);
	if (durable == WALSPEED_UNKNOWN)
		note(&advice, "Make sure that this file system honours fsync. The probe cannot tell, and stock depends on it too.");
	if (findings->incomplete)
		note(&advice, "Time ran out before everything was measured.");
	return advice;
}
