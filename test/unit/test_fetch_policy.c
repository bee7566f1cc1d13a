/*-------------------------------------------------------------------------
 *
 * test_fetch_policy.c
 *	  How far to fetch ahead, and when a failed call is believed.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "portability/instr_time.h"
#include "support.h"
#include "walspeed/replay/archive/fetch_policy.h"

#define SEGMENT (16 * 1024 * 1024)

/* Restores from an archive that serves "slots" calls at once. Returns the sum of the depths. */
static int
restore(WalspeedFetchDepth *depth, int setting, int slots, int segments, int *failures)
{
	int			sum = 0;

	*failures = 0;
	for (int i = 0; i < segments; i++)
	{
		int			wanted = walspeed_fetch_depth_next(depth, setting);

		assert_in_range(wanted, 0, setting);
		if (wanted <= slots)
			sum += wanted;
		else
		{
			++*failures;
			walspeed_fetch_depth_restart(depth);
			walspeed_fetch_depth_back_off(depth, wanted);
		}
	}
	return sum;
}

static void
test_the_depth_doubles_from_the_second_segment(void **state)
{
	WalspeedFetchDepth depth = {0};
	const int	expected[] = {0, 2, 4, 8, 10, 10};

	for (int i = 0; i < lengthof(expected); i++)
		assert_int_equal(walspeed_fetch_depth_next(&depth, 10), expected[i]);
}

static void
test_a_limited_archive_is_seldom_overrun_and_well_used(void **state)
{
	for (int slots = 0; slots < 64; slots++)
	{
		WalspeedFetchDepth depth = {0};
		int			failures;
		int			sum = restore(&depth, 64, slots, 10000, &failures);

		assert_in_range(failures, 1, 100);
		assert_true(sum >= 10000 * slots * 0.7);
	}
}

static void
test_the_depth_recovers_when_the_limit_goes(void **state)
{
	for (int setting = 1; setting <= 64; setting++)
	{
		WalspeedFetchDepth depth = {0};
		int			failures;

		restore(&depth, setting, draw(0, Min(setting - 1, 8)), 1000, &failures);
		restore(&depth, setting, setting, 250, &failures);
		assert_int_equal(walspeed_fetch_depth_next(&depth, setting), setting);
	}
}

static void
test_room_is_left_for_redo(void **state)
{
	assert_int_equal(walspeed_fetch_room(0, SEGMENT), 0);
	assert_int_equal(walspeed_fetch_room(UINT64CONST(32) * SEGMENT, SEGMENT), 0);
	assert_int_equal(walspeed_fetch_room(UINT64CONST(35) * SEGMENT, SEGMENT), 3);
	assert_true(walspeed_fetch_room(PG_UINT64_MAX, SEGMENT) > 64);
}

/* The call always fails, and so does the witness for "busy_ns". Returns when that is believed. */
static int64
time_of_belief(WalspeedMiss *miss, int64 busy_ns)
{
	WalspeedMissStep step;

	while ((step = walspeed_miss_step(miss)) != WALSPEED_MISS_BELIEVE)
	{
		if (step == WALSPEED_MISS_ASK_WITNESS && miss->quiet_ns >= busy_ns)
			miss->served++;
		else if (step == WALSPEED_MISS_ASK_WITNESS)
			miss->refused++;
		miss->quiet_ns += walspeed_miss_pause_ns(miss);
		miss->retries++;
	}
	return miss->quiet_ns;
}

static void
test_the_true_end_takes_a_second_and_one_witness(void **state)
{
	WalspeedMiss miss = {.has_witness = true};
	WalspeedMiss killed = {.has_witness = true,.cut_off = true};
	WalspeedMiss alone = {0};

	assert_int_equal(time_of_belief(&miss, 0), NS_PER_S);
	assert_int_equal(miss.served, 1);
	assert_int_equal(time_of_belief(&killed, 0), 3 * NS_PER_S);
	assert_int_equal(time_of_belief(&alone, 0), 3 * NS_PER_S);
}

static void
test_no_failure_is_believed_while_the_archive_refuses(void **state)
{
	for (int i = 0; i < TRIALS; i++)
	{
		WalspeedMiss miss = {.has_witness = true};
		int64		busy_ns = draw(0, INT64CONST(1) << draw(20, 42));

		assert_in_range(time_of_belief(&miss, busy_ns), busy_ns, 2 * busy_ns + 2 * NS_PER_S);
		assert_in_range(miss.retries, 1, 15 + busy_ns / (30 * NS_PER_S));
	}
}

static void
test_every_wait_ends_though_a_fetch_runs_for_ever(void **state)
{
	const int64 limits_s[] = {
		[WALSPEED_WAITER_RESTORE] = 600,
		[WALSPEED_WAITER_POLLING] = 15,
		[WALSPEED_WAITER_PROMOTING] = 30,
		[WALSPEED_WAITER_OTHER] = 600,
	};

	for (int waiter = 0; waiter < lengthof(limits_s); waiter++)
	{
		int64		limit_ns = limits_s[waiter] * NS_PER_S;

		assert_true(walspeed_miss_patience_ns(waiter, limit_ns - 1, 0, limit_ns - 1) > 0);
		assert_true(walspeed_miss_patience_ns(waiter, limit_ns, 0, limit_ns) <= 0);
	}
}

static void
test_only_a_restore_waits_long_once_no_fetch_runs(void **state)
{
	int64		quiet_ns = 15 * NS_PER_S;

	for (int waiter = 0; waiter <= WALSPEED_WAITER_OTHER; waiter++)
		assert_int_equal(walspeed_miss_patience_ns(waiter, quiet_ns, quiet_ns, 0) > 0,
						 waiter == WALSPEED_WAITER_RESTORE);
}

static void
test_a_promotion_waits_for_an_old_fetch_that_still_runs(void **state)
{
	assert_true(walspeed_miss_patience_ns(WALSPEED_WAITER_PROMOTING, 3600 * NS_PER_S, 0, 0) > 0);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_the_depth_doubles_from_the_second_segment),
		cmocka_unit_test(test_a_limited_archive_is_seldom_overrun_and_well_used),
		cmocka_unit_test(test_the_depth_recovers_when_the_limit_goes),
		cmocka_unit_test(test_room_is_left_for_redo),
		cmocka_unit_test(test_the_true_end_takes_a_second_and_one_witness),
		cmocka_unit_test(test_no_failure_is_believed_while_the_archive_refuses),
		cmocka_unit_test(test_every_wait_ends_though_a_fetch_runs_for_ever),
		cmocka_unit_test(test_only_a_restore_waits_long_once_no_fetch_runs),
		cmocka_unit_test(test_a_promotion_waits_for_an_old_fetch_that_still_runs),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
