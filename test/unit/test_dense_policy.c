/*-------------------------------------------------------------------------
 *
 * test_dense_policy.c
 *	  When replay hints a whole group of pages.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "support.h"
#include "walspeed/replay/reads/dense_policy.h"

static WalspeedDensity density;

static int
groups_read(uint32 blocks, int misses)
{
	int			count = 0;

	memset(&density, 0, sizeof(density));
	for (int i = 0; i < misses; i++)
		count += walspeed_density_miss(&density, 12345, draw(0, blocks - 1));
	return count;
}

static void
test_each_group_of_a_dense_file_is_read_once(void **state)
{
	assert_int_equal(groups_read(100 * WALSPEED_GROUP_BLOCKS, TRIALS), 100);
}

static void
test_a_page_missed_again_counts_once(void **state)
{
	assert_int_equal(groups_read(3, TRIALS), 0);
}

/* Each group has eight misses in all, but far apart. */
static void
test_scattered_misses_do_not_add_up(void **state)
{
	int			groups = 16 * WALSPEED_DENSE_GROUPS;

	assert_in_range(groups_read(groups * WALSPEED_GROUP_BLOCKS, 8 * groups), 0, groups / 100);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_each_group_of_a_dense_file_is_read_once),
		cmocka_unit_test(test_a_page_missed_again_counts_once),
		cmocka_unit_test(test_scattered_misses_do_not_add_up),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
