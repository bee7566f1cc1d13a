/*-------------------------------------------------------------------------
 *
 * test_backoff.c
 *	  The pauses after failures.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "support.h"
#include "walspeed/core/backoff.h"

static void
test_an_hour_of_failures_has_few_tries_and_one_report(void **state)
{
	WalspeedBackoff backoff = {0};
	int			tries = 0;
	int			reports = 0;

	for (int64 now_ms = 1; now_ms < 3600 * 1000; now_ms += walspeed_backoff_left_ms(&backoff, now_ms))
	{
		tries++;
		reports += walspeed_backoff_fail(&backoff, EIO, now_ms);
		assert_in_range(walspeed_backoff_left_ms(&backoff, now_ms), 1000, 60000);
	}
	assert_in_range(tries, 60, 66);
	assert_int_equal(reports, 1);
}

static void
test_another_cause_is_news_and_the_pauses_go_on_growing(void **state)
{
	WalspeedBackoff backoff = {0};

	assert_true(walspeed_backoff_fail(&backoff, 0, 0));
	assert_true(walspeed_backoff_fail(&backoff, ENOSPC, 1000));
	assert_int_equal(walspeed_backoff_left_ms(&backoff, 1000), 2000);
	assert_int_equal(walspeed_backoff_left_ms(&backoff, 5000), 0);
}

static void
test_a_reset_forgets_the_run(void **state)
{
	WalspeedBackoff backoff = {0};

	for (int i = 0; i < 10; i++)
		(void) walspeed_backoff_fail(&backoff, EIO, 0);
	walspeed_backoff_reset(&backoff);
	assert_int_equal(walspeed_backoff_left_ms(&backoff, 0), 0);
	assert_true(walspeed_backoff_fail(&backoff, EIO, 0));
	assert_int_equal(walspeed_backoff_left_ms(&backoff, 0), 1000);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_an_hour_of_failures_has_few_tries_and_one_report),
		cmocka_unit_test(test_another_cause_is_news_and_the_pauses_go_on_growing),
		cmocka_unit_test(test_a_reset_forgets_the_run),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
