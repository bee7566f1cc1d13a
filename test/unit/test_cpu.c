/*-------------------------------------------------------------------------
 *
 * test_cpu.c
 *	  Reading the limits of processors and memory, from made-up /proc and /sys.
 *
 * Linked with src/os/cgroup.c
 * Linked with src/os/memory.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <ftw.h>
#include <limits.h>
#include <sys/stat.h>

#include "support.h"
#include "walspeed/os/cpu.h"
#include "walspeed/os/memory.h"

#define OTHER_MOUNTS "25 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
#define V2_MOUNT "30 25 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"

static char root[MAXPGPATH];

static int
make_root(void **state)
{
	strcpy(root, "/tmp/walspeed-cpu-XXXXXX");
	return mkdtemp(root) == NULL;
}

static int
remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
	return remove(path);
}

static int
remove_root(void **state)
{
	return nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void
put(const char *name, const char *text)
{
	char		path[MAXPGPATH];
	FILE	   *file;

	snprintf(path, sizeof(path), "%s/%s", root, name);
	*strrchr(path, '/') = '\0';
	assert_int_equal(pg_mkdir_p(path, 0700), 0);
	snprintf(path, sizeof(path), "%s/%s", root, name);
	assert_non_null(file = fopen(path, "w"));
	fputs(text, file);
	fclose(file);
}

static void
place(const char *groups, const char *mounts)
{
	put("proc/self/cgroup", groups);
	put("proc/self/mountinfo", mounts);
}

static int
quota_with(const char *name, const char *text)
{
	put(name, text);
	return walspeed_cpu_quota(root);
}

static void
test_a_container_with_its_own_namespace(void **state)
{
	place("0::/\n", OTHER_MOUNTS V2_MOUNT);
	assert_int_equal(walspeed_cpu_quota(root), INT_MAX);
	assert_int_equal(quota_with("cg/cpu.max", "max 100000\n"), INT_MAX);
	assert_int_equal(quota_with("cg/cpu.max", "1000 100000\n"), 1);
	assert_int_equal(quota_with("cg/cpu.max", "100000 100000\n"), 1);
	assert_int_equal(quota_with("cg/cpu.max", "150000 100000\n"), 2);
	assert_int_equal(quota_with("cg/cpu.max", "400000 50000\n"), 8);
}

static void
test_the_lowest_along_the_hierarchy_counts(void **state)
{
	place("0::/pods/pod:1/db\n", V2_MOUNT OTHER_MOUNTS);
	put("cg/pods/other/cpu.max", "100000 100000\n");
	assert_int_equal(quota_with("cg/pods/pod:1/db/cpu.max", "800000 100000\n"), 8);
	assert_int_equal(quota_with("cg/pods/pod:1/cpu.max", "max 100000\n"), 8);
	assert_int_equal(quota_with("cg/pods/cpu.max", "300000 100000\n"), 3);
	assert_int_equal(quota_with("cg/cpu.max", "600000 100000\n"), 3);
}

static void
test_version_1_with_only_our_group_mounted(void **state)
{
	place("5:cpuset:/elsewhere\n4:cpuacct,cpu:/docker/my db/sub\n0::/\n",
		  "31 25 0:27 / /set rw - cgroup cgroup rw,cpuset\n"
		  "32 25 0:28 /docker/my\\040db /c\\040g rw master:9 - cgroup cgroup rw,cpu,cpuacct\n" V2_MOUNT);
	put("set/cpu.cfs_period_us", "100000\n");
	put("set/cpu.cfs_quota_us", "100000\n");
	put("c g/cpu.cfs_period_us", "100000\n");
	put("c g/sub/cpu.cfs_period_us", "50000\n");
	assert_int_equal(quota_with("c g/cpu.cfs_quota_us", "-1\n"), INT_MAX);
	assert_int_equal(quota_with("c g/cpu.cfs_quota_us", "400000\n"), 4);
	assert_int_equal(quota_with("c g/sub/cpu.cfs_quota_us", "100000\n"), 2);
}

static void
test_a_mount_of_other_groups_sets_no_limit(void **state)
{
	put("cg/cpu.max", "100000 100000\n");
	place("0::/db2\n", "30 25 0:26 /db /cg rw - cgroup2 cgroup2 rw\n");
	assert_int_equal(walspeed_cpu_quota(root), INT_MAX);
	assert_int_equal(quota_with("proc/self/cgroup", "0::/\n"), INT_MAX);
	assert_int_equal(quota_with("proc/self/cgroup", "0::/db\n"), 1);
	place("0::/../sibling\n", V2_MOUNT);
	assert_int_equal(walspeed_cpu_quota(root), INT_MAX);
}

static void
test_nonsense_sets_no_limit(void **state)
{
	static const char *const nonsense[] = {"", "\n", "5", "5 0", "0 5", "-5 5", "x y", ":", "0:", " - ", "a b c - cgroup2", "a b c / /cg - cgroup"};

	assert_int_equal(walspeed_cpu_quota(root), INT_MAX);
	for (int i = 0; i < lengthof(nonsense); i++)
	{
		place("0::/\n", V2_MOUNT);
		assert_int_equal(quota_with("cg/cpu.max", nonsense[i]), INT_MAX);
		assert_int_equal(quota_with("cg/cpu.max", "1 1"), 1);
		place(nonsense[i], V2_MOUNT);
		assert_int_equal(walspeed_cpu_quota(root), INT_MAX);
		place("0::/\n", nonsense[i]);
		assert_int_equal(walspeed_cpu_quota(root), INT_MAX);
	}
	place("0::/\n", V2_MOUNT);
	assert_int_equal(quota_with("cg/cpu.max", "9223372036854775807 1"), INT_MAX);
}

static void
test_the_limit_of_memory_in_either_version(void **state)
{
	place("0::/a/b\n", V2_MOUNT);
	put("cg/a/b/memory.max", "max\n");
	assert_int_equal(walspeed_memory_limit(root), PG_INT64_MAX);
	put("cg/a/memory.max", "8589934592\n");
	assert_int_equal(walspeed_memory_limit(root), INT64CONST(8589934592));

	place("5:cpu:/c\n4:memory:/m\n", "31 25 0:27 / /v1 rw - cgroup cgroup rw,memory\n");
	put("v1/m/memory.limit_in_bytes", "1048576\n");
	assert_int_equal(walspeed_memory_limit(root), 1048576);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(test_a_container_with_its_own_namespace, make_root, remove_root),
		cmocka_unit_test_setup_teardown(test_the_lowest_along_the_hierarchy_counts, make_root, remove_root),
		cmocka_unit_test_setup_teardown(test_version_1_with_only_our_group_mounted, make_root, remove_root),
		cmocka_unit_test_setup_teardown(test_a_mount_of_other_groups_sets_no_limit, make_root, remove_root),
		cmocka_unit_test_setup_teardown(test_nonsense_sets_no_limit, make_root, remove_root),
		cmocka_unit_test_setup_teardown(test_the_limit_of_memory_in_either_version, make_root, remove_root),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
