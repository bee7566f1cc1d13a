/*-------------------------------------------------------------------------
 *
 * disk.c
 *	  The commit engine for ordinary disks.
 *
 * pipeline.c      what a process does to get its WAL written
 * schedule.c      who writes what, and when it counts as durable
 * group_policy.c  whether a commit should wait for company, or pad
 * writer.c        one durable write
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "walspeed/commit/disk/disk.h"
#include "walspeed/commit/disk/pipeline.h"
#include "walspeed/commit/disk/schedule.h"
#include "walspeed/commit/method.h"
#include "walspeed/commit/segments/segment.h"

static const WalspeedShmem *const disk_shmem[] = {&walspeed_schedule_shmem, NULL};

static void
disk_examine(void)
{
	char		scratch[MAXPGPATH];

	walspeed_segment_temporary_path(scratch);
	walspeed_method_choose(scratch, wal_level >= WAL_LEVEL_LOGICAL);
}

static const char *
disk_describe(void)
{
	uint32		block_size;

	(void) walspeed_method(&block_size);
	return walspeed_method_describe(block_size);
}

static const char *
disk_arm(XLogRecPtr end, TimeLineID tli)
{
	walspeed_schedule_arm(end, tli);
	return NULL;
}

const WalspeedEngine walspeed_disk_engine = {
	.name = "disk",
	.delays_commits = true,
	.shmem = disk_shmem,
	.examine = disk_examine,
	.describe = disk_describe,
	.method = walspeed_method,
	.refuse_open_direct = walspeed_method_refuse_open_direct,
	.arm = disk_arm,
	.flush = walspeed_pipeline_flush,
	.write = walspeed_pipeline_write,
	.background = walspeed_pipeline_background,
};
