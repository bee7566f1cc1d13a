/*-------------------------------------------------------------------------
 *
 * disk.c
 *	  The commit engine for ordinary disks.
 *
 * In stock, a commit waits for the write that is in flight, and then for its
 * own. This engine cuts WAL into batches, and lets several be in flight at
 * once. It has no process of its own: one of the backends that need a batch
 * writes it, straight from the WAL buffers to the segment.
 *
 * A commit is durable because it returns only when the published position has
 * passed its record. That position moves to the end of a batch only when the
 * batch, and every batch before it, has been written and flushed, and no later
 * write can damage those blocks. schedule.h has the exact rules.
 *
 *   pipeline.c      what a process does to get its WAL written
 *   schedule.c      who writes what, and when it counts as durable
 *   group_policy.c  when a commit should wait for company, pad or write
 *   writer.c        one durable write
 *
 * ../tuning/ decides which of those means are in use at all.
 * docs/internals/commit.md has the design.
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
#include "walspeed/commit/tuning/tuner.h"

static const WalspeedShmem *const disk_shmem[] = {&walspeed_schedule_shmem, &walspeed_tuner_shmem, NULL};

static void
disk_examine(void)
{
	char		scratch[MAXPGPATH];

	walspeed_segment_temporary_path(scratch);
	walspeed_method_examine(scratch);
	walspeed_tuner_configure(WALSPEED_PLAN_GATHER | WALSPEED_PLAN_DIRECT, XLogArchivingActive());
}

static WalspeedMethod
disk_method(uint32 *block_size)
{
	return walspeed_method(walspeed_tuner_settled_plan(), block_size);
}

static const char *
disk_describe(void)
{
	uint32		block_size;
	WalspeedMethod method = disk_method(&block_size);

	return walspeed_method_describe(method, block_size);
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
	.method = disk_method,
	.refuse_open_direct = walspeed_method_refuse_open_direct,
	.open_choices = walspeed_pipeline_open_choices,
	.refuse_overlap = walspeed_pipeline_refuse_overlap,
	.arm = disk_arm,
	.flush = walspeed_pipeline_flush,
	.write = walspeed_pipeline_write,
	.background = walspeed_pipeline_background,
};
