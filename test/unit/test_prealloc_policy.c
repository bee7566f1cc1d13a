/*-------------------------------------------------------------------------
 *
 * test_prealloc_policy.c
 *	  How many segments are kept ready.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <limits.h>

#include "support.h"
#include "walspeed/commit/segments/prealloc_policy.h"

#define MB UINT64CONST(1048576)

static void
test_rate_finds_a_steady_load_however_it_is_sampled(void **state)
{
	uint64		rate = 0;

	for (int i = 0; i < 200; i++)
	{
		uint64		elapsed_ms = draw(0, 1500);

		rate = walspeed_prealloc_rate(rate, 50 * MB * elapsed_ms / 1000, elapsed_ms);
	}
	assert_in_range(rate, 49 * MB, 51 * MB);

	for (int i = 0; i < 300; i++)
		rate = walspeed_prealloc_rate(rate, 0, 100);
	assert_int_equal(rate, 0);
}

static void
test_automatic_amount_follows_the_rate(void **state)
{
	assert_int_equal(walspeed_prealloc_segments(-1, 0, 16 * MB), 1);
	assert_int_equal(walspeed_prealloc_segments(-1, 160 * MB, 16 * MB), 11);
}

static void
test_explicit_amount_is_covered_whatever_the_rate(void **state)
{
	for (int i = 0; i < TRIALS; i++)
	{
		int			setting_mb = i == 0 ? 0 : draw(0, PG_INT32_MAX);
		uint64		size = MB << draw(0, 10);
		uint64		segments = walspeed_prealloc_segments(setting_mb, draw(0, 1000 * MB), size);

		assert_in_range(segments * size, setting_mb * MB, setting_mb * MB + size - 1);
	}
}

static void
test_the_rate_is_measured_less_often_as_it_falls(void **state)
{
	assert_int_equal(walspeed_prealloc_poll_ms(1000 * MB, 16 * MB), 100);
	assert_int_equal(walspeed_prealloc_poll_ms(8 * MB, 16 * MB), 250);
	assert_true(walspeed_prealloc_poll_ms(1000, 16 * MB) > 60000);
	assert_int_equal(walspeed_prealloc_poll_ms(0, 16 * MB), LONG_MAX);
}

static void
test_reserve_scales_with_the_volume_within_bounds(void **state)
{
	assert_int_equal(walspeed_prealloc_reserve(100 * MB, 16 * MB), 64 * MB);
	assert_int_equal(walspeed_prealloc_reserve(2000 * MB, 16 * MB), 200 * MB);
	assert_int_equal(walspeed_prealloc_reserve(1000000 * MB, 16 * MB), 1024 * MB);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_rate_finds_a_steady_load_however_it_is_sampled),
		cmocka_unit_test(test_automatic_amount_follows_the_rate),
		cmocka_unit_test(test_explicit_amount_is_covered_whatever_the_rate),
		cmocka_unit_test(test_the_rate_is_measured_less_often_as_it_falls),
		cmocka_unit_test(test_reserve_scales_with_the_volume_within_bounds),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
