/*-------------------------------------------------------------------------
 *
 * test_estimate_policy.c
 *	  The bounds that the probe sets on a median.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "support.h"
#include "walspeed/cli/probe/estimate_policy.h"

/* The ranks are those of the sign test, for a risk of 1% on both sides together. */
static void
test_bounds_are_the_samples_of_the_right_ranks(void **state)
{
	static const int ranks[][2] = {{1, 0}, {7, 0}, {8, 1}, {11, 1}, {12, 2}, {20, 4}, {30, 8}, {50, 16}};

	for (int i = 0; i < lengthof(ranks); i++)
	{
		int			count = ranks[i][0];
		int			rank = ranks[i][1];
		double		samples[WALSPEED_PROBE_ROUNDS];
		WalspeedEstimate estimate;

		for (int j = 0; j < count; j++)
			samples[j] = count - j;
		estimate = walspeed_estimate(samples, count);
		assert_int_equal(walspeed_estimate_is_bounded(estimate), rank > 0);
		assert_int_equal(estimate.least, 1);
		assert_int_equal(2 * estimate.median, count + 1);
		assert_int_equal(estimate.low, rank);
		assert_int_equal(estimate.high, rank > 0 ? count + 1 - rank : 0);
	}
	assert_int_equal(walspeed_estimate(NULL, 0).median, 0);
}

static void
test_bounds_hold_the_median_of_a_long_tail(void **state)
{
	int			missed = 0;

	for (int trial = 0; trial < TRIALS; trial++)
	{
		int			count = draw(WALSPEED_MIN_SAMPLES, WALSPEED_PROBE_ROUNDS);
		double		samples[WALSPEED_PROBE_ROUNDS];
		WalspeedEstimate estimate;

		for (int i = 0; i < count; i++)
			samples[i] = 1e6 / draw(1, 1000000);
		estimate = walspeed_estimate(samples, count);
		missed += estimate.low > 2 || estimate.high < 2;
	}
	assert_in_range(missed, 1, TRIALS / 100);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_bounds_are_the_samples_of_the_right_ranks),
		cmocka_unit_test(test_bounds_hold_the_median_of_a_long_tail),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
