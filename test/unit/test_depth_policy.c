/*-------------------------------------------------------------------------
 *
 * test_depth_policy.c
 *	  How many reads replay keeps ahead of redo.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "support.h"
#include "walspeed/replay/reads/depth_policy.h"

#define SAMPLE_NS 25000000

/* Redo needs 10 us a page, and the device serves "channels" reads at once. */
static WalspeedDepthSample
run_on_device(int depth, int channels, int64 latency_ns)
{
	int64		page_ns = Max(latency_ns / Min(Max(depth, 1), channels), 10000);
	int64		reads = SAMPLE_NS / page_ns;

	return (WalspeedDepthSample)
	{
		SAMPLE_NS, reads * (page_ns - 10000), reads, depth > 0,
			page_ns > 10000 ? Max(reads / Min(Max(depth, 1), channels), 1) : 0
	};
}

static int
settle(WalspeedDepthPolicy *policy, int channels, int64 latency_ns, int samples)
{
	int			deepest = 0;

	for (int i = 0; i < samples; i++)
	{
		WalspeedDepthSample sample = run_on_device(policy->depth, channels, latency_ns);

		walspeed_depth_update(policy, &sample, 0, 1024);
		deepest = Max(deepest, policy->depth);
	}
	return deepest;
}

static void
test_depth_grows_until_a_slow_device_is_hidden(void **state)
{
	WalspeedDepthPolicy policy = {0};

	assert_in_range(settle(&policy, 1000, 2000000, 4), 200, 400);
	for (int i = 0; i < 100; i++)
		assert_in_range(settle(&policy, 1000, 2000000, 1), 150, 400);
}

static void
test_saturated_device_gets_no_longer_queue(void **state)
{
	WalspeedDepthPolicy policy = {0};

	assert_in_range(settle(&policy, 8, 1000000, 1000), 8, 64);
	assert_in_range(policy.depth, 6, 16);
}

static void
test_cached_pages_end_up_with_no_reads_ahead(void **state)
{
	WalspeedDepthPolicy policy = {.depth = 1024};

	settle(&policy, 1, 0, 60);
	assert_int_equal(policy.depth, 0);
}

static void
test_lack_of_wal_leaves_the_depth_alone(void **state)
{
	WalspeedDepthPolicy policy = {.depth = 100};
	WalspeedDepthSample sample = {SAMPLE_NS, SAMPLE_NS / 2, 10, false};

	walspeed_depth_update(&policy, &sample, 0, 1024);
	assert_int_equal(policy.depth, 100);
}

static void
test_pages_dropped_before_their_turn_shorten_the_lead(void **state)
{
	WalspeedDepthPolicy policy = {.depth = 1024};
	WalspeedDepthSample sample = {SAMPLE_NS, SAMPLE_NS * 9 / 10, 40, true, 20};

	assert_true(walspeed_depth_reads_are_lost(&policy, &sample));
	walspeed_depth_update(&policy, &sample, 0, 1024);
	assert_int_equal(policy.depth, 512);
}

static void
test_one_slow_read_is_not_taken_for_dropped_pages(void **state)
{
	WalspeedDepthPolicy policy = {.depth = 1024};
	WalspeedDepthSample sample = {4 * SAMPLE_NS, 4 * SAMPLE_NS - 1000, 2, true, 1};

	assert_false(walspeed_depth_reads_are_lost(&policy, &sample));
}

static void
test_limits_hold_whatever_is_measured(void **state)
{
	WalspeedDepthPolicy policy = {0};

	for (int i = 0; i < TRIALS; i++)
	{
		WalspeedDepthSample sample = {draw(0, SAMPLE_NS), draw(0, 1) * draw(0, SAMPLE_NS), draw(0, 5000), draw(0, 1), draw(0, 100)};
		int			least = draw(0, 1) * 16;
		int			most = draw(0, 1024);

		walspeed_depth_update(&policy, &sample, least, most);
		assert_in_range(policy.depth, Min(least, most), most);
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_depth_grows_until_a_slow_device_is_hidden),
		cmocka_unit_test(test_saturated_device_gets_no_longer_queue),
		cmocka_unit_test(test_cached_pages_end_up_with_no_reads_ahead),
		cmocka_unit_test(test_lack_of_wal_leaves_the_depth_alone),
		cmocka_unit_test(test_pages_dropped_before_their_turn_shorten_the_lead),
		cmocka_unit_test(test_one_slow_read_is_not_taken_for_dropped_pages),
		cmocka_unit_test(test_limits_hold_whatever_is_measured),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
