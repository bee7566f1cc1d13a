/*-------------------------------------------------------------------------
 *
 * test_data_sync_policy.c
 *	  When the sync after a crash uses syncfs.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "support.h"
#include "walspeed/replay/writes/data_sync_policy.h"

#define MB INT64CONST(1000000)
#define MS INT64CONST(1000000)

static void
test_many_slow_files_get_syncfs(void **state)
{
	assert_true(walspeed_syncfs_is_cheaper(3000, 2 * MS, 20 * MB));
}

static void
test_few_files_or_an_unknown_backlog_do_not(void **state)
{
	assert_false(walspeed_syncfs_is_cheaper(1000, MS, 1000 * MB));
	assert_false(walspeed_syncfs_is_cheaper(5, 10 * MS, 0));
	assert_false(walspeed_syncfs_is_cheaper(1000000, 10 * MS, -1));
}

static void
test_syncfs_never_loses_on_a_disk_that_writes_50_mb_a_second(void **state)
{
	for (int i = 0; i < TRIALS; i++)
	{
		int64		files = draw(0, 1 << draw(0, 24));
		int64		fsync_ns = draw(1, 1 << draw(0, 26));
		int64		unwritten = draw(0, INT64CONST(1) << draw(0, 40));

		if (walspeed_syncfs_is_cheaper(files, fsync_ns, unwritten))
			assert_true(unwritten / (50.0 * MB) < files * fsync_ns / 1e9);
	}
}

static void
test_files_with_data_to_write_do_not_count(void **state)
{
	int64		samples[WALSPEED_FSYNC_SAMPLES];

	for (int i = 0; i < WALSPEED_FSYNC_SAMPLES; i++)
		samples[i] = i % 2 ? MS : 500 * MS;
	assert_int_equal(walspeed_typical_fsync_ns(samples), MS);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_many_slow_files_get_syncfs),
		cmocka_unit_test(test_few_files_or_an_unknown_backlog_do_not),
		cmocka_unit_test(test_syncfs_never_loses_on_a_disk_that_writes_50_mb_a_second),
		cmocka_unit_test(test_files_with_data_to_write_do_not_count),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
