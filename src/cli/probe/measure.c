/*-------------------------------------------------------------------------
 *
 * measure.c
 *	  Times durable writes to the probe's file.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include <pthread.h>
#include <sys/mman.h>

#include "walspeed/cli/probe/measure.h"
#include "walspeed/commit/disk/group_policy.h"
#include "walspeed/os/clock.h"
#include "walspeed/os/pmem.h"

/* The most that a group of methods takes. A fast disk ends it sooner. */
#define CANDIDATES_BUDGET_NS (4000 * NS_PER_MS)
#define OTHERS_BUDGET_NS (1200 * NS_PER_MS)

/* One pass at one depth, and the time after which no more passes are begun. */
#define DEPTH_BUDGET_NS (60 * NS_PER_MS)
#define OVERLAP_BUDGET_NS (1500 * NS_PER_MS)

/* A figure is the median of up to so many passes, so that one stall does not decide it. */
#define PASSES 5

#define MAX_IN_FLIGHT (1 << (WALSPEED_PROBE_DEPTHS - 1))

/* Overlap is judged with four in flight, which a few clients reach. */
#define JUDGED_DEPTH 2

/* About the WAL of a small commit. */
#define STORE_BYTES 256

typedef struct Session
{
	WalspeedFindings *findings;
	int			fd;
	const char *path;
	int64		deadline_ns;
} Session;

typedef struct Writer
{
	const Session *session;
	pthread_t	thread;
	off_t		offset;
	int64		end_ns;
	int64		writes;
	int64		busy_ns;
	int			error;
} Writer;

void
walspeed_measure_plan(WalspeedFindings *findings)
{
	static const WalspeedMethod methods[WALSPEED_PROBE_METHODS] = {
		{WALSPEED_SYNC_FSYNC, false},
		{WALSPEED_SYNC_FDATASYNC, false},
		{WALSPEED_SYNC_OPEN_SYNC, false},
		{WALSPEED_SYNC_OPEN_DATASYNC, false},
		{WALSPEED_SYNC_FSYNC, true},
		{WALSPEED_SYNC_FDATASYNC, true},
		{WALSPEED_SYNC_OPEN_SYNC, true},
		{WALSPEED_SYNC_OPEN_DATASYNC, true},
		{WALSPEED_SYNC_OPEN_DIRECT, true},
		{WALSPEED_SYNC_MSYNC, false},
		{WALSPEED_SYNC_CACHE_FLUSH, false},
	};

	for (int i = 0; i < WALSPEED_PROBE_METHODS; i++)
		findings->methods[i].method = methods[i];
	for (int i = 0; i < WALSPEED_PROBE_DEPTHS; i++)
		findings->overlap[i].in_flight = 1 << i;
	findings->chosen.method = (WalspeedMethod) WALSPEED_UNMEASURED_METHOD;
}

static WalspeedTrial *
row_of(WalspeedFindings *findings, WalspeedMethod method)
{
	WalspeedTrial *row = findings->methods;

	while (!walspeed_method_equal(row->method, method))
		row++;
	return row;
}

/* The time that a step may take, or 0 if less than it needs is left. */
static int64
allow(const Session *session, int64 wanted_ns, int64 needed_ns)
{
	int64		left_ns = session->deadline_ns - walspeed_now_ns();

	if (left_ns > needed_ns)
		return Min(wanted_ns, left_ns);
	session->findings->incomplete = true;
	return 0;
}

/* Running out of time is no failure. */
static bool
measure_group(const Session *session, WalspeedTrial *trials, int count, int64 wanted_ns)
{
	WalspeedFindings *findings = session->findings;
	int64		budget_ns = allow(session, wanted_ns, findings->chosen.latency_ns * count);
	int64		start_ns = walspeed_now_ns();
	int64		medians[WALSPEED_MAX_TRIALS][PASSES];

	for (int pass = 0; pass < PASSES && budget_ns > 0; pass++)
	{
		int64		used_ns = walspeed_now_ns() - start_ns;

		if (pass > 0 && used_ns > budget_ns / 4)
			break;
		if (!walspeed_methods_measure(session->path, &findings->device, trials, count, budget_ns - used_ns))
		{
			findings->incomplete |= pass == 0;
			return errno == ETIME;
		}
		for (int i = 0; i < count; i++)
		{
			medians[i][pass] = trials[i].latency_ns;
			trials[i].latency_ns = walspeed_median(medians[i], pass + 1);
			*row_of(findings, trials[i].method) = trials[i];
		}
	}
	return true;
}

/* Chooses as a starting server does, but from a longer measurement. */
static bool
measure_candidates(const Session *session)
{
	WalspeedFindings *findings = session->findings;
	WalspeedTrial trials[WALSPEED_MAX_TRIALS] = {0};
	int			count = walspeed_methods_candidates(trials, findings->device.direct_io, true);

	if (!walspeed_methods_measure(session->path, &findings->device, trials, count, WALSPEED_STARTUP_BUDGET_NS))
	{
		if (errno != ETIME)
			return false;
		findings->too_slow_for_startup = count > 1;
	}
	for (int i = 0; i < count; i++)
		*row_of(findings, trials[i].method) = trials[i];
	if (!measure_group(session, trials, count, CANDIDATES_BUDGET_NS))
		return false;

	if (findings->too_slow_for_startup || trials[0].latency_ns == 0)
		findings->chosen = *row_of(findings, findings->chosen.method);
	else
		findings->chosen = trials[walspeed_methods_best(trials, count)];
	return true;
}

/* Times the buffered or the direct methods that have no figure yet. */
static bool
measure_others(const Session *session, bool direct)
{
	WalspeedTrial trials[WALSPEED_MAX_TRIALS];
	int			count = 0;

	if (direct && !session->findings->device.direct_io)
		return true;
	for (int i = 0; i < WALSPEED_PROBE_METHODS && count < WALSPEED_MAX_TRIALS; i++)
	{
		const WalspeedTrial *row = &session->findings->methods[i];

		if (row->latency_ns == 0 && row->method.direct == direct && !walspeed_sync_is_mapped(row->method.sync))
			trials[count++] = *row;
	}
	return measure_group(session, trials, count, OTHERS_BUDGET_NS);
}

/* Times stores to a mapping, made durable as the mapped engine does on that medium. */
static bool
measure_stores(const Session *session, WalspeedMedium medium)
{
	WalspeedMethod method = {medium == WALSPEED_MEDIUM_PMEM ? WALSPEED_SYNC_CACHE_FLUSH : WALSPEED_SYNC_MSYNC};
	int64		budget_ns = allow(session, OTHERS_BUDGET_NS, session->findings->chosen.latency_ns);
	int64		end_ns = walspeed_now_ns() + budget_ns;
	int64		samples[WALSPEED_TRIAL_ROUNDS];
	WalspeedMapping mapping;
	int			count = 0;
	int			error = 0;

	if (budget_ns == 0)
		return true;
	if (!walspeed_pmem_map(&mapping, session->fd, session->path, 0, WALSPEED_TRIAL_BYTES, medium))
		return errno == ENODEV; /* the file system has no shared mappings */
	do
	{
		char	   *start = mapping.base + count * STORE_BYTES;
		int64		start_ns = walspeed_now_ns();

		memset(start, 0xFF, STORE_BYTES);
		if (medium == WALSPEED_MEDIUM_PMEM)
		{
			walspeed_pmem_flush(&mapping, start, STORE_BYTES);
			walspeed_pmem_store_fence();
		}
		else if (msync(mapping.base, (count + 1) * STORE_BYTES, MS_SYNC) != 0)
			error = errno;
		samples[count++] = walspeed_now_ns() - start_ns;
	} while (error == 0 && count < WALSPEED_TRIAL_ROUNDS && walspeed_now_ns() < end_ns);
	walspeed_pmem_unmap(&mapping);

	row_of(session->findings, method)->latency_ns = walspeed_median(samples, count);
	errno = error;
	return error == 0;
}

static void *
write_until_end(void *argument)
{
	Writer	   *writer = argument;
	const WalspeedFindings *findings = writer->session->findings;
	WalspeedMethod method = findings->chosen.method;

	do
	{
		int64		elapsed_ns = walspeed_method_time(writer->session->path, method,
													  walspeed_method_block_size(method, &findings->device),
													  writer->offset);

		if (elapsed_ns < 0)
		{
			writer->error = errno;
			break;
		}
		writer->writes++;
		writer->busy_ns += elapsed_ns;
	} while (walspeed_now_ns() < writer->end_ns);
	return NULL;
}

/* Each writer has its own block and descriptor, as each of the server's batches does. */
static bool
measure_depth(const Session *session, int in_flight, int64 *latency_ns, int64 *writes_per_second)
{
	int64		start_ns = walspeed_now_ns();
	Writer		writers[MAX_IN_FLIGHT];
	int64		writes = 0;
	int64		busy_ns = 0;
	int			started = 0;
	int			error = 0;

	while (error == 0 && started < in_flight)
	{
		Writer	   *writer = &writers[started];

		*writer = (Writer)
		{
			.session = session,.offset = started * WALSPEED_TRIAL_BYTES,.end_ns = start_ns + DEPTH_BUDGET_NS
		};
		if ((error = pthread_create(&writer->thread, NULL, write_until_end, writer)) == 0)
			started++;
	}
	for (int i = 0; i < started; i++)
	{
		pthread_join(writers[i].thread, NULL);
		writes += writers[i].writes;
		busy_ns += writers[i].busy_ns;
		error = error != 0 ? error : writers[i].error;
	}
	if (error != 0 || writes == 0)
	{
		errno = error;
		return false;
	}
	*writes_per_second = Max(1, writes * NS_PER_S / (walspeed_now_ns() - start_ns));
	*latency_ns = busy_ns / writes;
	return true;
}

/* The depths take turns, so that other load on the disk falls on them all. */
static bool
measure_depths(const Session *session)
{
	WalspeedFindings *findings = session->findings;
	int64		end_ns = walspeed_now_ns() + OVERLAP_BUDGET_NS;
	int64		latencies[WALSPEED_PROBE_DEPTHS][PASSES];
	int64		rates[WALSPEED_PROBE_DEPTHS][PASSES];

	for (int pass = 0; pass < PASSES && (pass == 0 || walspeed_now_ns() < end_ns); pass++)
	{
		for (int i = 0; i < WALSPEED_PROBE_DEPTHS; i++)
		{
			WalspeedOverlap *overlap = &findings->overlap[i];

			if (allow(session, DEPTH_BUDGET_NS, overlap->in_flight * findings->chosen.latency_ns) == 0)
				return true;
			if (!measure_depth(session, overlap->in_flight, &latencies[i][pass], &rates[i][pass]))
				return false;
			overlap->latency_ns = walspeed_median(latencies[i], pass + 1);
			overlap->writes_per_second = walspeed_median(rates[i], pass + 1);
		}
	}
	return true;
}

static bool
measure_overlap(const Session *session)
{
	WalspeedFindings *findings = session->findings;

	if (findings->chosen.latency_ns == 0 || allow(session, DEPTH_BUDGET_NS, findings->chosen.latency_ns) == 0)
		return true;

	/* WAL overwrites its segments, so no timed write may extend the file. */
	if (walspeed_method_time(session->path, findings->chosen.method, MAX_IN_FLIGHT * WALSPEED_TRIAL_BYTES, 0) < 0 ||
		!measure_depths(session))
		return false;

	findings->overlap_pays = findings->device.overlaps_flushes && findings->chosen.method.direct &&
		findings->overlap[0].latency_ns > WALSPEED_MIN_OVERLAP_LATENCY_NS && findings->overlap[JUDGED_DEPTH].latency_ns > 0 &&
		findings->overlap[JUDGED_DEPTH].latency_ns * 100 < findings->overlap[0].latency_ns * 175;
	return true;
}

bool
walspeed_measure(WalspeedFindings *findings, int fd, const char *path, int64 deadline_ns)
{
	const Session session = {findings, fd, path, deadline_ns};
	bool		flushes_caches = findings->storage.dax && findings->storage.libpmem_problem[0] == '\0';

	return measure_candidates(&session) &&
		(!flushes_caches || measure_stores(&session, WALSPEED_MEDIUM_PMEM)) &&
		measure_overlap(&session) &&
		measure_others(&session, true) &&
		measure_others(&session, false) &&
		measure_stores(&session, WALSPEED_MEDIUM_BLOCK);
}
