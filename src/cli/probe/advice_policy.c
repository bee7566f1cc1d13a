/*-------------------------------------------------------------------------
 *
 * advice_policy.c
 *	  What follows from the probe's findings. Pure functions.
 *
 * walspeed is clearly faster than stock on a disk if writes are slow, and if they
 * overlap. The probe affirms or denies each only when the bounds of its figure lie
 * wholly on one side of a margin. Two runs on the same storage may thus differ in
 * whether they can tell, but should not contradict each other.
 *
 * This only predicts. The server decides by trying both ways on its own load.
 *
 *-------------------------------------------------------------------------
 */
#include "c.h"

#include "walspeed/cli/probe/advice_policy.h"

/* Under this, a write takes less than the processor time of a small transaction. */
#define NEGLIGIBLE_NS 100000

/* Overlap pays only for slow writes. Quick ones leave the processors as the limit. */
#define QUICK_NS 360000
#define SLOW_NS 400000

/*
 * On an idle device, four writes then take 1.4 and 1.6 times as long as one. The
 * server allows a write only a tenth longer, but often has fewer in flight.
 */
#define OVERLAPPING_PERCENT 13
#define QUEUEING_PERCENT 20

/* Figures whose bounds are no further apart than this are steady. */
#define STEADY_LATENCY_RATIO 1.5
#define STEADY_QUEUEING_PERCENT 15

/* Without overlap, the server gives up direct writes if they are this much slower. */
#define DIRECT_LOSES_RATIO 1.1

/* Others' load comes in bursts, so it takes longer to see a fair sample of it. */
#define QUIET_ROUNDS 12
#define BUSY_ROUNDS 32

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
	 * Whether any other file system passes a flush on depends on a remote
	 * server, a lower layer, or options that we cannot see.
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

/* Load can only add time, so a single quick round shows that the device need not be slow. */
static WalspeedFact
writes_are_slow(WalspeedEstimate latency_ns)
{
	if (!walspeed_estimate_is_bounded(latency_ns))
		return WALSPEED_UNKNOWN;
	return latency_ns.least > SLOW_NS ? WALSPEED_YES : latency_ns.high < QUICK_NS ? WALSPEED_NO : WALSPEED_UNKNOWN;
}

static WalspeedFact
writes_overlap(const WalspeedFindings *findings, WalspeedEstimate queueing)
{
	if (!findings->device.overlaps_flushes || !findings->overlap_method.direct)
		return WALSPEED_NO;
	if (!walspeed_estimate_is_bounded(queueing))
		return WALSPEED_UNKNOWN;
	return queueing.high < OVERLAPPING_PERCENT ? WALSPEED_YES :
		queueing.low > QUEUEING_PERCENT ? WALSPEED_NO : WALSPEED_UNKNOWN;
}

static bool
is_busy(const WalspeedEstimates *estimates)
{
	return estimates->others.median >= 1;
}

static void
admit_doubt(WalspeedAdvice *advice, const WalspeedFindings *findings, const WalspeedEstimates *estimates)
{
	WalspeedEstimate latency = estimates->latency_ns;
	WalspeedEstimate queueing = estimates->queueing_percent;
	bool		steady = (writes_are_slow(latency) != WALSPEED_UNKNOWN || latency.high < STEADY_LATENCY_RATIO * latency.least) &&
		(writes_overlap(findings, queueing) != WALSPEED_UNKNOWN || queueing.high - queueing.low < STEADY_QUEUEING_PERCENT);

	if (!walspeed_estimate_is_bounded(queueing))
	{
		conclude(advice, "unknown", "The probe cannot tell whether walspeed would commit faster: the storage was too slow to be measured in the time allowed.");
		advice->doubt = "too_slow";
		advice->next_step = "Check the health of the storage, and probe again when it is idle.";
	}
	else if (is_busy(estimates))
	{
		conclude(advice, "unknown", "The probe cannot tell whether walspeed would commit faster: other programs kept the device busy.");
		advice->doubt = "busy";
		advice->next_step = "Probe again when the device is idle, or on another of the same kind.";
	}
	else if (!steady)
	{
		conclude(advice, "unknown", "The probe cannot tell whether walspeed would commit faster: the times of writes varied too much.");
		advice->doubt = "unsteady";
		advice->next_step = "Probe again when the machine and its storage are idle. If they were, compare real servers with walspeed-bench.";
	}
	else
	{
		conclude(advice, "unknown", "The probe cannot tell whether walspeed would commit faster: this storage is near the point at which overlap begins to pay.");
		advice->doubt = "borderline";
		advice->next_step = "Compare real servers on this storage with walspeed-bench.";
	}
}

static void
promise_gain(WalspeedAdvice *advice, const WalspeedEstimates *estimates)
{
	if (estimates->limit_rate == 0)
		conclude(advice, "faster",
				 "Commits wait for this disk and its writes overlap, so walspeed should commit faster than stock with concurrent clients. A lone client gains nothing.");
	else
	{
		conclude(advice, "faster",
				 "Commits wait for this disk, and its writes overlap up to a limit, as under a cap on IOPS. walspeed should commit faster than stock with concurrent clients only while the volume stays below that limit.");
		note(advice, "All other reads and writes on the volume count towards the limit.");
	}
	note(advice, "Overlap adds up to 30% to WAL as padding, which walspeed.padding = off stops.");
}

/* Both verdicts here say that stock would do about as well, so the median may choose between them. */
static void
deny_gain(WalspeedAdvice *advice, const WalspeedFindings *findings, const WalspeedEstimates *estimates)
{
	if (estimates->latency_ns.median < NEGLIGIBLE_NS)
		conclude(advice, "same_as_stock",
				 "Stock PostgreSQL would commit as well here: writes are so fast that the processors are the limit.");
	else if (estimates->latency_ns.median < QUICK_NS)
		conclude(advice, "little_faster",
				 "Writes are too fast here for overlap to pay. Stock PostgreSQL would do about as well, unless many clients commit at once.");
	else
	{
		conclude(advice, "little_faster",
				 "Commits wait for this disk, and walspeed can be expected only to group them. Stock PostgreSQL would do about as well with a tuned commit_delay.");
		if (!findings->device.overlaps_flushes)
			note(advice, "walspeed overlaps writes only on ext4 and XFS.");
		else if (!findings->overlap_method.direct)
			note(advice, "walspeed overlaps small writes only with direct I/O.");
		else
			note(advice, "Writes queue behind one another here. Either the volume is at its cap on IOPS, or the device takes few writes at a time.");
	}
}

static void
advise_disk(WalspeedAdvice *advice, const WalspeedFindings *findings, const WalspeedEstimates *estimates)
{
	WalspeedFact slow = writes_are_slow(estimates->latency_ns);
	WalspeedFact overlap = writes_overlap(findings, estimates->queueing_percent);

	advice->engine = "disk";
	advice->method = findings->overlap_method;
	if (slow == WALSPEED_YES && overlap == WALSPEED_YES)
		promise_gain(advice, estimates);
	else if (estimates->latency_ns.samples > 0 && (slow == WALSPEED_NO || overlap == WALSPEED_NO))
	{
		deny_gain(advice, findings, estimates);
		if (estimates->against_stock.low > DIRECT_LOSES_RATIO)
			advice->method = WALSPEED_STOCK_METHOD;
	}
	else
	{
		admit_doubt(advice, findings, estimates);

		/* The server begins with this, and the probe cannot say more. */
		advice->method.sync = WALSPEED_SYNC_FDATASYNC;
		advice->method.direct = findings->device.direct_io;
	}

	if (advice->doubt == NULL && is_busy(estimates))
		note(advice, "Other programs were using the device, so this verdict is for that load.");
	if (advice->method.direct)
		note(advice, "The server chooses for itself, by measuring as it runs. If it archives WAL, it uses direct writes only while they overlap.");
	if (findings->storage.dax)
		note(advice, "This is persistent memory, but libpmem cannot be used. Install PMDK's libpmem for the mapped engine.");
}

WalspeedAdvice
walspeed_advise(const WalspeedFindings *findings, const WalspeedEstimates *estimates)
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
		advise_disk(&advice, findings, estimates);
	if (durable == WALSPEED_UNKNOWN)
		note(&advice, "Make sure that this file system honours fsync. The probe cannot tell, and stock depends on it too.");
	if (findings->incomplete)
		note(&advice, "Time ran out before everything was measured.");
	return advice;
}

bool
walspeed_advice_is_settled(const WalspeedFindings *findings, const WalspeedEstimates *estimates)
{
	int			rounds = estimates->others.high >= 1 ? BUSY_ROUNDS : QUIET_ROUNDS;

	return estimates->queueing_percent.samples >= rounds && walspeed_advise(findings, estimates).doubt == NULL;
}
