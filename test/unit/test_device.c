/*-------------------------------------------------------------------------
 *
 * test_device.c
 *	  Which kernels let small direct writes overlap.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <linux/magic.h>

#include "support.h"
#include "walspeed/os/device.h"

static void
test_partial_blocks_overlap_from_a_release_for_each_file_system(void **state)
{
	static const struct
	{
		const char *release;
		bool		ext4;
		bool		xfs;
	}			cases[] = {
		{"4.18.0-553.el8_10.x86_64", false, false},
		{"5.11.22", false, false},
		{"5.12.0", false, true},
		{"6.1.0-28-cloud-amd64", false, true},
		{"6.4.16", false, true},
		{"6.5-rc1", true, true},
		{"6.12.12+bpo-amd64", true, true},
		{"7.0.0", true, true},
		{"10.1", true, true},
		{"7", false, false},
		{"linux", false, false},
		{"", false, false},
	};

	for (int i = 0; i < lengthof(cases); i++)
	{
		assert_int_equal(walspeed_partial_blocks_overlap(EXT4_SUPER_MAGIC, cases[i].release), cases[i].ext4);
		assert_int_equal(walspeed_partial_blocks_overlap(XFS_SUPER_MAGIC, cases[i].release), cases[i].xfs);
		assert_false(walspeed_partial_blocks_overlap(BTRFS_SUPER_MAGIC, cases[i].release));
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_partial_blocks_overlap_from_a_release_for_each_file_system),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
