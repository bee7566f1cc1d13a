/*-------------------------------------------------------------------------
 *
 * test_forecast_policy.c
 *	  How long the final checkpoint is expected to take.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <math.h>

#include "support.h"
#include "walspeed/replay/writes/forecast_policy.h"

#define assert_about(value, expected) assert_true(fabs((value) - (expected)) <= 0.1 * (expected))

static const WalspeedBacklog scattered = {.dirty_pages = 30000,.dirty_runs = 30000};

/* The device is busy for that long with requests of that many pages. */
static void
serve(WalspeedPace *pace, double seconds, double per_second, double pages, bool writes)
{
	WalspeedDeviceTotals now = pace->seen;
	double		requests = seconds * per_second;

	now.busy_s += seconds;
	now.requests += requests;
	now.bytes += requests * pages * BLCKSZ;
	now.writes += writes ? requests : 0;
	now.bytes_written += writes ? requests * pages * BLCKSZ : 0;
	walspeed_pace_observe(pace, &now);
}

static void
test_an_unknown_device_is_a_small_cloud_volume(void **state)
{
	WalspeedPace pace = {0};
	WalspeedBacklog in_order = {.dirty_pages = 250e6 / BLCKSZ,.dirty_runs = 10};

	assert_about(walspeed_backlog_seconds(&scattered, &pace), 10);
	assert_about(walspeed_backlog_seconds(&in_order, &pace), 2);
}

static void
test_the_pace_is_the_one_seen_lately(void **state)
{
	WalspeedPace pace = {0};

	serve(&pace, 1000, 200, 1, false);
	assert_about(walspeed_backlog_seconds(&scattered, &pace), 150);
	serve(&pace, 10, 30000, 1, true);
	assert_about(walspeed_backlog_seconds(&scattered, &pace), 1);

	/* An idle device, or a counter that has wrapped around, tells nothing. */
	serve(&pace, 0, 0, 0, false);
	serve(&pace, -900, -1, 1, false);
	assert_about(walspeed_backlog_seconds(&scattered, &pace), 1);
}

static void
test_large_reads_count_by_their_bytes(void **state)
{
	WalspeedPace pace = {0};

	serve(&pace, 5, 250e6 / (32 * BLCKSZ), 32, false);
	assert_about(walspeed_backlog_seconds(&scattered, &pace), 5);
}

static void
test_the_kernels_pages_go_as_its_last_writes_did(void **state)
{
	WalspeedPace pace = {0};
	WalspeedBacklog backlog = {.other_pages = 30000};

	serve(&pace, 5, 1000, 1, false);
	assert_about(walspeed_backlog_seconds(&backlog, &pace), 30);
	serve(&pace, 5, 1000, 3, true);
	assert_about(walspeed_backlog_seconds(&backlog, &pace), 10);
}

static void
test_more_pages_fill_the_gaps_between_the_pools(void **state)
{
	WalspeedPace pace = {0};
	WalspeedBacklog backlog = {.dirty_pages = 30000,.dirty_runs = 21000,.other_pages = 30000};

	assert_about(walspeed_backlog_seconds(&backlog, &pace), 60000 * 0.49 / 3000);
}

static void
test_each_file_costs_a_flush(void **state)
{
	WalspeedPace pace = {.seen = {.flushes = 500,.flush_s = 1}};
	WalspeedBacklog backlog = {.unchanged_files = 3000,.changed_files = 1000};

	assert_about(walspeed_backlog_seconds(&backlog, &pace), 10);
}

static void
test_the_forecast_lies_between_one_request_and_one_for_each_page(void **state)
{
	for (int i = 0; i < TRIALS; i++)
	{
		WalspeedPace pace = {0};
		WalspeedBacklog backlog = {.dirty_pages = draw(0, 1 << draw(0, 24))};
		WalspeedBacklog apart = {0};
		double		pages;
		double		seconds;
		double		each_alone;

		backlog.dirty_runs = draw(0, backlog.dirty_pages);
		backlog.other_pages = draw(0, 1 << draw(0, 24));
		for (int looks = draw(0, 3); looks > 0; looks--)
			serve(&pace, draw(0, 1000) / 100.0, draw(0, 100000), draw(0, 64) / 2.0, draw(0, 1));
		pages = backlog.dirty_pages + backlog.other_pages;
		seconds = walspeed_backlog_seconds(&backlog, &pace);
		apart.dirty_pages = apart.dirty_runs = pages;
		each_alone = walspeed_backlog_seconds(&apart, &pace);
		assert_true(isfinite(seconds) && seconds <= each_alone * 1.001 && seconds >= each_alone / 6);
	}
}

static void
test_pages_grow_with_the_wal_up_to_a_poolful(void **state)
{
	assert_about(walspeed_pages_to_come(100, 1e6, 5e6, 1000), 500);
	assert_about(walspeed_pages_to_come(100, 1e6, 5e9, 1000), 1000);
	assert_true(walspeed_pages_to_come(-100, 1e6, 5e6, 1000) == 0);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_an_unknown_device_is_a_small_cloud_volume),
		cmocka_unit_test(test_the_pace_is_the_one_seen_lately),
		cmocka_unit_test(test_large_reads_count_by_their_bytes),
		cmocka_unit_test(test_the_kernels_pages_go_as_its_last_writes_did),
		cmocka_unit_test(test_more_pages_fill_the_gaps_between_the_pools),
		cmocka_unit_test(test_each_file_costs_a_flush),
		cmocka_unit_test(test_the_forecast_lies_between_one_request_and_one_for_each_page),
		cmocka_unit_test(test_pages_grow_with_the_wal_up_to_a_poolful),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
