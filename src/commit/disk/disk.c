/*-------------------------------------------------------------------------
 *
 * disk.c
 *	  The commit engine for ordinary disks.
 *
 * method.c        how to write: chosen at startup, or by the operator
 * pipeline.c      what a process does to get its WAL written
 * schedule.c      who writes what, and when it counts as durable
 * group_policy.c  whether a commit should wait for company, or pad
 * writer.c        one durable write
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "walspeed/commit/disk/disk.h"
#include "walspeed/commit/disk/method.h"
#include "walspeed/commit/disk/pipeline.h"
#include "walspeed/commit/disk/schedule.h"

static void
disk_shmem_init(void)
{
	walspeed_disk_method_choose();
	walspeed_schedule_shmem_init();
}

const WalspeedEngine walspeed_disk_engine = {
	.name = "disk",
	.shmem_size = walspeed_schedule_shmem_size,
	.shmem_init = disk_shmem_init,
	.describe = walspeed_disk_method_describe,
	.method = walspeed_disk_method,
	.refuse_open_direct = walspeed_disk_refuse_open_direct,
	.arm = walspeed_schedule_arm,
	.flush = walspeed_pipeline_flush,
	.write = walspeed_pipeline_write,
	.background = walspeed_pipeline_background,
};
