/*-------------------------------------------------------------------------
 *
 * test_advice_policy.c
 *	  What the probe concludes from its findings.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <math.h>

#include "support.h"
#include "walspeed/cli/probe/advice_policy.h"

/* The verdict is tested from the samples on, so it needs the figures too. */
#include "walspeed/cli/probe/estimate_policy.c"

/* The runs of the probe on each simulated disk. */
#define RUNS 200

static const WalspeedMethod buffered = {WALSPEED_SYNC_FDATASYNC, false};
static const WalspeedMethod direct = {WALSPEED_SYNC_FDATASYNC, true};
static const WalspeedMethod open_direct = {WALSPEED_SYNC_OPEN_DIRECT, true};
static const WalspeedMethod cache_flush = {WALSPEED_SYNC_CACHE_FLUSH, false};

typedef struct Disk
{
	int64		latency_us;
	int			iops;			/* the cap, or 0 for none */
	int			others;			/* requests that other programs keep in flight */
	double		noise;			/* a sample is up to this many times too long */
	int			stall_percent;	/* of the samples, which are 20 times too long */
} Disk;

static int64
sample_ns(Disk disk, int in_flight)
{
	double		time_ns = fmax(disk.latency_us * 1e3, disk.iops ? 1e9 * (in_flight + disk.others) / disk.iops : 0);

	return time_ns * pow(fmax(disk.noise, 1), draw(0, 1000) / 1000.0) * (draw(1, 100) <= disk.stall_percent ? 20 : 1);
}

static WalspeedRound
round_on(Disk disk)
{
	WalspeedRound round = {.method_ns = {sample_ns(disk, 1), sample_ns(disk, 1)},.others = disk.others};

	for (int depth = 0; depth < WALSPEED_PROBE_DEPTHS; depth++)
	{
		round.depth_ns[depth] = sample_ns(disk, 1 << depth);
		round.depth_rate[depth] = 1e9 * (1 << depth) / fmax(round.depth_ns[depth], 1);
	}
	return round;
}

/*
 * Probes ext4 over a volatile cache, and stops when the probe would. The disk
 * changes between two states, after "spell" rounds on average.
 */
static WalspeedFindings
probe_changing(Disk first, Disk second, int spell)
{
	WalspeedFindings findings = {
		.storage = {.file_system = "ext4",.volatile_cache = WALSPEED_YES},
		.device = {.direct_io = true,.overlaps_flushes = true,.needs_flush = "a cache"},
		.methods = {buffered, direct},
		.overlap_method = direct,
	};
	bool		state = draw(0, 1);

	for (int number = 0; number < WALSPEED_PROBE_ROUNDS; number++)
	{
		WalspeedEstimates estimates;

		state ^= draw(1, spell) == 1;
		findings.rounds[number] = round_on(state ? first : second);
		estimates = walspeed_estimate_all(&findings);
		if (walspeed_advice_is_settled(&findings, &estimates))
			break;
	}
	return findings;
}

static WalspeedFindings
probe(Disk disk)
{
	return probe_changing(disk, disk, 1);
}

/* A steady disk that overlaps its writes. */
static WalspeedFindings
disk(int64 latency_us)
{
	Disk		steady = {latency_us};

	return probe(steady);
}

static WalspeedAdvice
advise(const WalspeedFindings *findings)
{
	WalspeedEstimates estimates = walspeed_estimate_all(findings);
	WalspeedAdvice advice = walspeed_advise(findings, &estimates);

	assert_int_equal(advice.doubt != NULL, strcmp(advice.verdict, "unknown") == 0);
	assert_int_equal(advice.doubt != NULL, advice.next_step != NULL);
	return advice;
}

typedef struct Verdicts
{
	int			gain;
	int			no_gain;
	int			unknown;
} Verdicts;

static Verdicts
verdicts_on(Disk first, Disk second, int spell)
{
	Verdicts	verdicts = {0};

	for (int run = 0; run < RUNS; run++)
	{
		WalspeedFindings findings = probe_changing(first, second, spell);
		WalspeedAdvice advice = advise(&findings);

		if (advice.doubt != NULL)
			verdicts.unknown++;
		else if (strcmp(advice.verdict, "faster") == 0)
			verdicts.gain++;
		else
			verdicts.no_gain++;
	}
	return verdicts;
}

static bool
is_noted(const WalspeedFindings *findings, const char *words)
{
	WalspeedAdvice advice = advise(findings);

	for (int i = 0; i < advice.nnotes; i++)
		if (strstr(advice.notes[i], words) != NULL)
			return true;
	return false;
}

static WalspeedFact
safety(const WalspeedFindings *findings, WalspeedMethod method)
{
	const char *why_not;
	WalspeedFact safe = walspeed_method_is_safe(findings, method, &why_not);

	assert_int_equal(why_not == NULL, safe == WALSPEED_YES);
	return safe;
}

static void
test_verdict_follows_the_latency(void **state)
{
	static const struct
	{
		int64		latency_us;
		const char *verdict;
	}			cases[] = {
		{0, "unknown"}, {20, "same_as_stock"}, {99, "same_as_stock"}, {100, "little_faster"},
		{359, "little_faster"}, {380, "unknown"}, {401, "faster"}, {10000, "faster"},
	};

	for (int i = 0; i < lengthof(cases); i++)
	{
		WalspeedFindings findings = disk(cases[i].latency_us);
		WalspeedAdvice advice = advise(&findings);

		assert_string_equal(advice.verdict, cases[i].verdict);
		assert_string_equal(advice.engine, "disk");
		assert_int_equal(is_noted(&findings, "padding"), strcmp(advice.verdict, "faster") == 0);
	}
}

static void
test_stock_does_as_well_where_writes_queue(void **state)
{
	Disk		capped = {1000,.iops = 1000};
	WalspeedFindings findings = probe(capped);

	assert_true(is_noted(&findings, "cap on IOPS"));
	assert_int_equal(walspeed_estimate_all(&findings).limit_rate, 1000);
	assert_string_equal(advise(&findings).verdict, "little_faster");
	assert_non_null(strstr(advise(&findings).summary, "commit_delay"));
	assert_false(is_noted(&findings, "ext4 and XFS"));
	findings.device.overlaps_flushes = false;
	assert_true(is_noted(&findings, "ext4 and XFS"));
}

static void
test_mapped_needs_dax_and_libpmem(void **state)
{
	WalspeedFindings findings = disk(5);

	assert_int_equal(safety(&findings, cache_flush), WALSPEED_NO);
	findings.storage.dax = true;
	assert_int_equal(safety(&findings, cache_flush), WALSPEED_YES);
	assert_string_equal(advise(&findings).engine, "mapped");
	strcpy(findings.storage.libpmem_problem, "missing");
	assert_string_equal(advise(&findings).engine, "disk");
	assert_true(is_noted(&findings, "libpmem"));
}

static void
test_direct_methods_are_safe_only_where_the_server_says(void **state)
{
	WalspeedFindings findings = disk(1000);

	assert_int_equal(safety(&findings, direct), WALSPEED_YES);
	assert_int_equal(safety(&findings, open_direct), WALSPEED_NO);
	findings.device.direct_io = false;
	assert_int_equal(safety(&findings, direct), WALSPEED_NO);
	assert_int_equal(safety(&findings, buffered), WALSPEED_YES);
	findings.device = (WalspeedDevice)
	{
		.direct_io = true
	};
	assert_int_equal(safety(&findings, open_direct), WALSPEED_YES);
}

static void
test_flushes_may_be_off_only_with_no_cache(void **state)
{
	WalspeedFindings findings = disk(1000);

	findings.storage.flushes_disabled = true;
	assert_int_equal(safety(&findings, buffered), WALSPEED_NO);
	findings.storage.volatile_cache = WALSPEED_UNKNOWN;
	assert_int_equal(safety(&findings, buffered), WALSPEED_NO);
	findings.storage.volatile_cache = WALSPEED_NO;
	assert_int_equal(safety(&findings, buffered), WALSPEED_YES);
}

static void
test_advice_is_never_unsafe_and_doubt_is_always_noted(void **state)
{
	static const char *const file_systems[] = {"ext4", "xfs", "btrfs", "nfs4", "overlay", ""};

	for (int i = 0; i < TRIALS / 10; i++)
	{
		Disk		any = {draw(0, 20) * 50, draw(0, 3) * 1500, draw(0, 2)};
		WalspeedFindings findings = probe(any);
		int			kind = draw(0, lengthof(file_systems) - 1);
		WalspeedAdvice advice;

		strcpy(findings.storage.file_system, file_systems[kind]);
		strcpy(findings.storage.libpmem_problem, draw(0, 1) ? "" : "missing");
		findings.storage.in_memory = draw(0, 4) == 0;
		findings.storage.flushes_disabled = draw(0, 4) == 0;
		findings.storage.dax = draw(0, 1);
		findings.storage.volatile_cache = draw(WALSPEED_UNKNOWN, WALSPEED_YES);
		findings.device.overlaps_flushes = draw(0, 1);
		findings.incomplete = draw(0, 1);
		advice = advise(&findings);

		assert_int_equal(advice.engine == NULL, safety(&findings, buffered) == WALSPEED_NO);
		assert_int_equal(advice.engine == NULL, strcmp(advice.verdict, "not_durable") == 0);
		if (advice.engine == NULL)
			continue;
		assert_false(findings.storage.in_memory);
		assert_int_equal(safety(&findings, advice.method), kind < 3 ? WALSPEED_YES : WALSPEED_UNKNOWN);
		assert_int_equal(is_noted(&findings, "honours fsync"), kind >= 3);
	}
}

static void
test_a_gain_below_a_cap_is_promised_only_below_it(void **state)
{
	Disk		capped = {1000,.iops = 3000};
	WalspeedFindings findings = probe(capped);

	assert_string_equal(advise(&findings).verdict, "faster");
	assert_non_null(strstr(advise(&findings).summary, "only while the volume stays below"));
	assert_in_range(walspeed_estimate_all(&findings).limit_rate, 2990, 3010);
	findings = disk(1000);
	assert_int_equal(walspeed_estimate_all(&findings).limit_rate, 0);
}

static void
test_no_gain_is_promised_at_a_cap_that_others_have_reached(void **state)
{
	for (int others = 4; others <= 64; others *= 4)
	{
		Disk		full = {1000, 3000, others, 1.2};
		Verdicts	verdicts = verdicts_on(full, full, 1);

		assert_int_equal(verdicts.gain, 0);
		assert_true(others > 4 || verdicts.no_gain == RUNS);
	}
}

static void
test_noise_and_stalls_leave_a_clear_disk_its_verdict(void **state)
{
	Disk		overlapping = {1000, 0, 0, 2, 10};
	Disk		queueing = {1000, 1000, 0, 2, 10};
	Disk		quick = {120, 0, 0, 2, 10};

	assert_in_range(verdicts_on(overlapping, overlapping, 1).gain, RUNS * 95 / 100, RUNS);
	assert_in_range(verdicts_on(queueing, queueing, 1).no_gain, RUNS * 95 / 100, RUNS);
	assert_in_range(verdicts_on(quick, quick, 1).no_gain, RUNS * 95 / 100, RUNS);
}

/* These disks lie on and around both margins, where a median alone would be a toss-up. */
static void
test_runs_on_a_noisy_disk_do_not_contradict_one_another(void **state)
{
	static const Disk disks[] = {
		{220, 0, 0, 3}, {330, 0, 0, 1.4}, {390, 0, 0, 1.4, 10}, {1000, 2500, 0, 1.3}, {1000, 2750, 0, 3},
		{1000, 2750, 0, 1.3, 20}, {1000, 3000, 0, 3, 20},
	};

	for (int i = 0; i < lengthof(disks); i++)
	{
		Verdicts	verdicts = verdicts_on(disks[i], disks[i], 1);

		assert_in_range(Min(verdicts.gain, verdicts.no_gain), 0, RUNS / 100);
	}
}

static void
test_bursts_of_load_do_not_make_a_quick_disk_worth_overlapping(void **state)
{
	Disk		idle = {150, 0, 0, 1.3};
	Disk		loaded = {1500, 0, 3, 1.3};

	assert_int_equal(verdicts_on(idle, loaded, 5).gain, 0);
}

static void
test_each_doubt_has_its_cause(void **state)
{
	Disk		free = {1000};
	Disk		capped = {1000, 1000};
	Disk		busy = {380, 0, 5};
	WalspeedFindings findings = disk(380);

	assert_string_equal(advise(&findings).doubt, "borderline");
	findings = probe_changing(free, capped, 1);
	assert_string_equal(advise(&findings).doubt, "unsteady");
	findings = probe(busy);
	assert_string_equal(advise(&findings).doubt, "busy");
	findings = probe(free);
	memset(&findings.rounds[WALSPEED_MIN_SAMPLES - 1], 0, sizeof(WalspeedRound) * (WALSPEED_PROBE_ROUNDS - WALSPEED_MIN_SAMPLES));
	assert_string_equal(advise(&findings).doubt, "too_slow");
	assert_true(walspeed_method_equal(advise(&findings).method, direct));
}

static void
test_writes_stay_buffered_where_direct_ones_only_lose(void **state)
{
	for (int latency_us = 200; latency_us <= 1000; latency_us += 800)
	{
		WalspeedFindings findings = disk(latency_us);

		assert_true(advise(&findings).method.direct);
		for (int number = 0; number < WALSPEED_PROBE_ROUNDS; number++)
			findings.rounds[number].method_ns[0] *= 0.8;
		assert_int_equal(advise(&findings).method.direct, latency_us == 1000);
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_verdict_follows_the_latency),
		cmocka_unit_test(test_stock_does_as_well_where_writes_queue),
		cmocka_unit_test(test_mapped_needs_dax_and_libpmem),
		cmocka_unit_test(test_direct_methods_are_safe_only_where_the_server_says),
		cmocka_unit_test(test_flushes_may_be_off_only_with_no_cache),
		cmocka_unit_test(test_advice_is_never_unsafe_and_doubt_is_always_noted),
		cmocka_unit_test(test_a_gain_below_a_cap_is_promised_only_below_it),
		cmocka_unit_test(test_no_gain_is_promised_at_a_cap_that_others_have_reached),
		cmocka_unit_test(test_noise_and_stalls_leave_a_clear_disk_its_verdict),
		cmocka_unit_test(test_runs_on_a_noisy_disk_do_not_contradict_one_another),
		cmocka_unit_test(test_bursts_of_load_do_not_make_a_quick_disk_worth_overlapping),
		cmocka_unit_test(test_each_doubt_has_its_cause),
		cmocka_unit_test(test_writes_stay_buffered_where_direct_ones_only_lose),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
