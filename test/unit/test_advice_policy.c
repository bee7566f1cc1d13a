/*-------------------------------------------------------------------------
 *
 * test_advice_policy.c
 *	  What the probe concludes from its findings.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "support.h"
#include "walspeed/cli/probe/advice_policy.h"

static const WalspeedMethod buffered = {WALSPEED_SYNC_FDATASYNC, false};
static const WalspeedMethod direct = {WALSPEED_SYNC_FDATASYNC, true};
static const WalspeedMethod open_direct = {WALSPEED_SYNC_OPEN_DIRECT, true};
static const WalspeedMethod cache_flush = {WALSPEED_SYNC_CACHE_FLUSH, false};

/* ext4 on a disk that has a volatile cache and overlaps its writes. */
static WalspeedFindings
disk(int64 latency_us)
{
	WalspeedFindings findings = {
		.storage = {.file_system = "ext4",.volatile_cache = WALSPEED_YES},
		.device = {.direct_io = true,.overlaps_flushes = true,.needs_flush = "a cache"},
		.chosen = {direct, latency_us * 1000},
		.overlap_pays = true,
	};

	return findings;
}

static bool
is_noted(const WalspeedFindings *findings, const char *words)
{
	WalspeedAdvice advice = walspeed_advise(findings);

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
		{400, "little_faster"}, {401, "faster"}, {10000, "faster"},
	};

	for (int i = 0; i < lengthof(cases); i++)
	{
		WalspeedFindings findings = disk(cases[i].latency_us);
		WalspeedAdvice advice = walspeed_advise(&findings);

		assert_string_equal(advice.verdict, cases[i].verdict);
		assert_string_equal(advice.engine, "disk");
		assert_int_equal(is_noted(&findings, "padding"), strcmp(advice.verdict, "faster") == 0);
	}
}

static void
test_stock_does_as_well_where_writes_queue(void **state)
{
	WalspeedFindings findings = disk(1000);

	findings.overlap_pays = false;
	assert_string_equal(walspeed_advise(&findings).verdict, "little_faster");
	assert_non_null(strstr(walspeed_advise(&findings).summary, "commit_delay"));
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
	assert_string_equal(walspeed_advise(&findings).engine, "mapped");
	strcpy(findings.storage.libpmem_problem, "missing");
	assert_string_equal(walspeed_advise(&findings).engine, "disk");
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

	for (int i = 0; i < TRIALS; i++)
	{
		WalspeedFindings findings = disk(draw(0, 20) * 50);
		int			kind = draw(0, lengthof(file_systems) - 1);
		WalspeedAdvice advice;

		strcpy(findings.storage.file_system, file_systems[kind]);
		strcpy(findings.storage.libpmem_problem, draw(0, 1) ? "" : "missing");
		findings.storage.in_memory = draw(0, 4) == 0;
		findings.storage.flushes_disabled = draw(0, 4) == 0;
		findings.storage.dax = draw(0, 1);
		findings.storage.volatile_cache = draw(WALSPEED_UNKNOWN, WALSPEED_YES);
		findings.device.overlaps_flushes = draw(0, 1);
		findings.overlap_pays = draw(0, 1);
		findings.too_slow_for_startup = draw(0, 1);
		findings.incomplete = draw(0, 1);
		advice = walspeed_advise(&findings);

		assert_int_equal(advice.engine == NULL, safety(&findings, buffered) == WALSPEED_NO);
		assert_int_equal(advice.engine == NULL, strcmp(advice.verdict, "not_durable") == 0);
		if (advice.engine == NULL)
			continue;
		assert_false(findings.storage.in_memory);
		assert_int_equal(safety(&findings, advice.method), kind < 3 ? WALSPEED_YES : WALSPEED_UNKNOWN);
		assert_int_equal(is_noted(&findings, "honours fsync"), kind >= 3);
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
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
