/*-------------------------------------------------------------------------
 *
 * measure.c
 *	  Times durable writes to the probe's file.
 *
 * The work goes in short rounds, each of which samples every method and every
 * number of writes in flight. A burst of other load thus spoils a few rounds of
 * every figure, which shows in its bounds, and not the whole of one figure, which
 * would not. Rounds go on until the verdict is settled or the time is up.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include <pthread.h>
#include <sys/mman.h>

#include "walspeed/cli/probe/advice_policy.h"
#include "walspeed/cli/probe/measure.h"
#include "walspeed/cli/probe/storage.h"
#include "walspeed/os/clock.h"
#include "walspeed/os/pmem.h"

/* In a round, a method is timed this often, unless that would take longer than this. */
#define METHOD_WRITES 5
#define METHOD_NS (3 * NS_PER_MS)

/* A pass at one depth lasts this long, and for at least this many writes by each writer. */
#define PASS_NS (25 * NS_PER_MS)
#define PASS_WRITES 2

/* A capped volume saves up allowance while it is little used. A pass this long spends that first. */
#define DRAIN_NS (50 * NS_PER_MS)

/* The direct methods are compared this often, within this time, and one must be this much quicker. */
#define CONTEST_TURNS 15
#define CONTEST_NS NS_PER_S
#define CONTEST_RATIO 0.9

#define MAX_IN_FLIGHT (1 << (WALSPEED_PROBE_DEPTHS - 1))

/*
 * Each method, and each writer of a pass, has its own part of the file, so that
 * none pays for dropping the pages that another has cached.
 */
#define PART_BYTES (16 * 1024)
#define FILE_BYTES ((WALSPEED_PROBE_METHODS + MAX_IN_FLIGHT) * PART_BYTES)

/* This is about the WAL of a small commit. */
#define STORE_BYTES 256

typedef struct Session
{
	WalspeedFindings *findings;
	int			fd;
	const char *path;
	int64		deadline_ns;
} Session;

/* One thread of a pass. Nobody else touches this until the thread has ended. */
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

	memcpy(findings->methods, methods, sizeof(methods));
	findings->overlap_method = WALSPEED_STOCK_METHOD;
}

static bool
has_time(const Session *session, int64 needed_ns)
{
	return walspeed_now_ns() + needed_ns < session->deadline_ns;
}

/* Returns the time of the smallest durable write, or -1 with errno set. */
static int64
time_write(const Session *session, WalspeedMethod method, off_t offset)
{
	return walspeed_method_time(session->path, method,
								walspeed_method_block_size(method, &session->findings->device), offset);
}

/* Likewise for a store to a mapping, which is made durable as the mapped engine would. */
static int64
time_store(WalspeedMapping *mapping, WalspeedMethod method, int number)
{
	char	   *start = mapping->base + number * STORE_BYTES;
	int64		start_ns = walspeed_now_ns();

	memset(start, 0xFF, STORE_BYTES);
	if (method.sync == WALSPEED_SYNC_CACHE_FLUSH)
	{
		walspeed_pmem_flush(mapping, start, STORE_BYTES);
		walspeed_pmem_store_fence();
	}
	else if (msync(mapping->base, (number + 1) * STORE_BYTES, MS_SYNC) != 0)
		return -1;
	return walspeed_now_ns() - start_ns;
}

/*
 * Returns the median time of a few lone writes, 0 if the method cannot be used
 * here, or -1 with errno set.
 */
static int64
sample_method(const Session *session, WalspeedMethod method)
{
	const WalspeedFindings *findings = session->findings;
	bool		mapped = walspeed_sync_is_mapped(method.sync);
	bool		pmem = method.sync == WALSPEED_SYNC_CACHE_FLUSH;
	off_t		offset = (walspeed_method_index(findings, method) + 1) * PART_BYTES;
	int64		end_ns = walspeed_now_ns() + METHOD_NS;
	double		samples[METHOD_WRITES];
	WalspeedMapping mapping;
	int			count = 0;
	int			error;

	if ((method.direct && !findings->device.direct_io) ||
		(pmem && (!findings->storage.dax || findings->storage.libpmem_problem[0] != '\0')))
		return 0;

	/*
	 * A mapping must begin on a page, so these two methods share the first
	 * part.
	 */
	if (mapped && !walspeed_pmem_map(&mapping, session->fd, session->path, 0, PART_BYTES,
									 pmem ? WALSPEED_MEDIUM_PMEM : WALSPEED_MEDIUM_BLOCK))
		return errno == ENODEV ? 0 : -1;	/* there are no shared mappings */
	do
	{
		samples[count] = mapped ? time_store(&mapping, method, count) : time_write(session, method, offset);
		error = samples[count++] < 0 ? errno : 0;
	} while (error == 0 && count < METHOD_WRITES && walspeed_now_ns() < end_ns);
	if (mapped)
		walspeed_pmem_unmap(&mapping);

	errno = error;
	return error == 0 ? walspeed_estimate(samples, count).median : -1;
}

/*
 * Only direct writes overlap. Like the server, we make them durable with
 * fdatasync, unless open_datasync is clearly quicker, as it can be with FUA.
 */
static bool
choose_overlap_method(const Session *session)
{
	WalspeedMethod separate = {WALSPEED_SYNC_FDATASYNC, true};
	WalspeedMethod combined = {WALSPEED_SYNC_OPEN_DATASYNC, true};
	int64		end_ns = walspeed_now_ns() + CONTEST_NS;
	double		ratios[CONTEST_TURNS];
	int			turns = 0;
	WalspeedEstimate ratio;

	if (!session->findings->device.direct_io)
		return true;
	session->findings->overlap_method = separate;
	while (turns < CONTEST_TURNS && walspeed_now_ns() < end_ns)
	{
		int64		separate_ns;
		int64		combined_ns;

		if ((separate_ns = sample_method(session, separate)) < 0 ||
			(combined_ns = sample_method(session, combined)) < 0)
			return false;
		ratios[turns++] = (double) combined_ns / Max(separate_ns, 1);
	}
	ratio = walspeed_estimate(ratios, turns);
	if (walspeed_estimate_is_bounded(ratio) && ratio.high < CONTEST_RATIO)
		session->findings->overlap_method = combined;
	return true;
}

/*
 * The two methods on which the verdict rests go first. The others only fill the
 * report, and are left out unless "all".
 */
static bool
sample_methods(const Session *session, WalspeedRound *round, bool all)
{
	const WalspeedFindings *findings = session->findings;

	for (int turn = 0; turn < (all ? 2 : 1) * WALSPEED_PROBE_METHODS && has_time(session, 0); turn++)
	{
		int			i = turn % WALSPEED_PROBE_METHODS;
		WalspeedMethod method = findings->methods[i];
		bool		needed = walspeed_method_equal(method, findings->overlap_method) ||
			walspeed_method_equal(method, WALSPEED_STOCK_METHOD);

		if (needed == (turn < WALSPEED_PROBE_METHODS) && (round->method_ns[i] = sample_method(session, method)) < 0)
			return false;
	}
	return true;
}

static void *
write_until_end(void *argument)
{
	Writer	   *writer = argument;

	while (writer->writes < PASS_WRITES || walspeed_now_ns() < writer->end_ns)
	{
		int64		elapsed_ns = time_write(writer->session, writer->session->findings->overlap_method, writer->offset);

		if (elapsed_ns < 0)
		{
			writer->error = errno;
			break;
		}
		writer->writes++;
		writer->busy_ns += elapsed_ns;
	}
	return NULL;
}

/*
 * Keeps 2^depth writes in flight, and records their time and rate in the round.
 * Each writer has its own block and descriptor, as each of the server's batches does.
 */
static bool
run_pass(const Session *session, int depth, int64 length_ns, WalspeedRound *round)
{
	int64		start_ns = walspeed_now_ns();
	Writer		writers[MAX_IN_FLIGHT];
	int64		writes = 0;
	int64		busy_ns = 0;
	int			started = 0;
	int			error = 0;

	while (error == 0 && started < 1 << depth)
	{
		Writer	   *writer = &writers[started];

		*writer = (Writer)
		{
			.session = session,.offset = FILE_BYTES - (started + 1) * PART_BYTES,.end_ns = start_ns + length_ns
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
	round->depth_ns[depth] = Max(busy_ns / writes, 1);
	round->depth_rate[depth] = Max(writes * NS_PER_S / (walspeed_now_ns() - start_ns), 1);
	return true;
}

/* Goes from the most writes in flight to the fewest, so that no pass finds allowance saved up. */
static bool
sample_depths(const Session *session, WalspeedRound *round)
{
	const WalspeedFindings *findings = session->findings;
	int64		lone_ns = round->method_ns[walspeed_method_index(findings, findings->overlap_method)];
	WalspeedRound ignored;

	/* A pass cannot be cut short, and its writes may go one at a time. */
	if (!has_time(session, PASS_WRITES * MAX_IN_FLIGHT * lone_ns))
		return true;
	if (!run_pass(session, WALSPEED_PROBE_DEPTHS - 1, DRAIN_NS, &ignored))
		return false;
	for (int depth = WALSPEED_PROBE_DEPTHS - 1; depth >= 0 && has_time(session, 0); depth--)
	{
		if (!run_pass(session, depth, PASS_NS, round))
			return false;

		/* We have none in flight between passes. */
		round->others += (double) walspeed_storage_requests_in_flight(&findings->storage) / WALSPEED_PROBE_DEPTHS;
	}
	return true;
}

bool
walspeed_measure(WalspeedFindings *findings, int fd, const char *path, int64 deadline_ns)
{
	const Session session = {findings, fd, path, deadline_ns};
	const WalspeedMethod fill = {WALSPEED_SYNC_FDATASYNC, findings->device.direct_io};
	WalspeedEstimates estimates = {0};
	int64		round_ns = 0;

	/* WAL overwrites its segments, so no timed write may extend the file. */
	if (walspeed_method_time(path, fill, FILE_BYTES, 0) < 0 || !choose_overlap_method(&session))
		return false;

	for (int number = 0; number < WALSPEED_PROBE_ROUNDS && has_time(&session, 0); number++)
	{
		WalspeedRound *round = &findings->rounds[number];
		int64		start_ns = walspeed_now_ns();

		/* On slow storage, the rounds that a verdict needs come first. */
		bool		all = has_time(&session, (2 * WALSPEED_MIN_SAMPLES - number) * round_ns);

		if (!sample_methods(&session, round, all) || !sample_depths(&session, round))
			return false;
		if (all)
			round_ns = walspeed_now_ns() - start_ns;

		estimates = walspeed_estimate_all(findings);
		if (walspeed_advice_is_settled(findings, &estimates))
			break;
	}
	findings->incomplete = !walspeed_estimate_is_bounded(estimates.queueing_percent);
	return true;
}
