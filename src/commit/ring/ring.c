/*-------------------------------------------------------------------------
 *
 * ring.c
 *	  The commit engine with one file in front of pg_wal.
 *
 * The ring is a file of fixed size on fast storage, which is written in laps.
 * A commit puts its WAL there as a checksummed "frame", and is acknowledged
 * once that frame and all before it are durable. Later, a "drain" copies
 * frames to the segments in pg_wal, and frees their space.
 *
 * A commit is durable because of three things:
 *
 * 1. Its WAL is always durable in at least one place. A frame is overwritten
 *    only after its WAL is synced in pg_wal, and the ring's header durably
 *    says so.
 * 2. After a crash, the frames that were not drained are copied to pg_wal
 *    before recovery begins. Recovery itself reads only pg_wal, as in stock.
 * 3. That copy cannot be forgotten. Before the first frame is written, a
 *    "fence" is put in the data directory. It names the ring, and keeps any
 *    server from starting without it. The ring is "armed" while the fence
 *    stands.
 *
 * In the running server:
 *
 *   append.c         WAL buffers to frames
 *   drain.c          frames to segments
 *   receiver.c       a standby's WAL to frames
 *   flights.c        those frames on their way
 *   store.c          shared state; writing frames and headers; arming
 *   attach.c         which rings a starting server drains, uses or sets aside
 *
 * Shared with pg_walspeed:
 *
 *   ring_format.c    the layout
 *   file.c           the lock and the header
 *   fence.c          what keeps stock from starting
 *   locate.c         finding the ring that a fence names
 *   reader.c         reading frames back
 *   verify.c         whether a ring is sound, and how far it reaches
 *   drain_offline.c  the copy after a crash
 *   problem.c        their errors
 *
 * docs/internals/commit.md has the design, and ring-format.md beside it the
 * format.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "walspeed/commit/medium.h"
#include "walspeed/commit/method.h"
#include "walspeed/commit/ring/append.h"
#include "walspeed/commit/ring/attach.h"
#include "walspeed/commit/ring/drain.h"
#include "walspeed/commit/ring/receiver.h"
#include "walspeed/commit/ring/ring.h"
#include "walspeed/commit/ring/store.h"
#include "walspeed/commit/tuning/tuner.h"
#include "walspeed/core/settings.h"

static const WalspeedShmem *const ring_shmem[] = {
	&walspeed_ring_store_shmem,
	&walspeed_append_shmem,
	&walspeed_drain_shmem,
	&walspeed_tuner_shmem,
	NULL
};

static void
ring_examine(void)
{
	const WalspeedRingFile *own = &walspeed_own_ring;
	char		scratch[MAXPGPATH];

	walspeed_medium_settle(own->fd, own->path);
	if (walspeed_medium == WALSPEED_MEDIUM_BLOCK && walspeed_pmem_is_tmpfs(own->fd))
		ereport(FATAL,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"walspeed.ring_directory\" is on tmpfs, where a ring would not survive a reboot: \"%s\"",
					   walspeed_ring_directory),
				errhint("Choose a directory on persistent memory or a disk. For tests, turn \"walspeed.pmem_emulation\" on."));
	if (walspeed_medium == WALSPEED_MEDIUM_BLOCK)
	{
		snprintf(scratch, sizeof(scratch), "%s.tmp", own->path);
		walspeed_tuner_configure(WALSPEED_PLAN_OVERLAP | WALSPEED_PLAN_DIRECT, false);
		walspeed_method_examine(scratch);
	}
}

static WalspeedMethod
ring_method(uint32 *block_size)
{
	WalspeedMethod method = {WALSPEED_SYNC_CACHE_FLUSH, false};

	if (walspeed_medium == WALSPEED_MEDIUM_BLOCK)
		method = walspeed_method(walspeed_tuner_settled_plan(), block_size);
	*block_size = walspeed_ring ? walspeed_ring->header.unit : 0;
	return method;
}

static const char *
ring_describe(void)
{
	uint32		unit;
	WalspeedMethod method = ring_method(&unit);

	return psprintf("\"%s\", %d MB, on %s%s", walspeed_own_ring.path, walspeed_ring_size_mb,
					walspeed_medium == WALSPEED_MEDIUM_BLOCK ? "a block device, with " : "",
					walspeed_medium == WALSPEED_MEDIUM_BLOCK ?
					walspeed_method_describe(method, unit) : walspeed_medium_describe_pmem());
}

static const char *
ring_refuse_open_direct(void)
{
	if (walspeed_medium != WALSPEED_MEDIUM_BLOCK)
		return "a ring on persistent memory is not written through its file";
	return walspeed_method_refuse_open_direct();
}

static const char *
ring_arm(XLogRecPtr end, TimeLineID tli)
{
	const char *obstacle;

	/* Recovery has waited for the WAL receiver, which disarms as it exits. */
	if (walspeed_ring->armed)
		elog(PANIC, "the ring is still armed at the end of recovery");
	obstacle = walspeed_ring_store_arm(end, tli, XLogArchivingActive() ? WALSPEED_RING_ARCHIVING : 0);
	if (obstacle != NULL)
		return obstacle;
	walspeed_append_arm();
	walspeed_drain_arm();
	return NULL;
}

static void
ring_disarm(void)
{
	walspeed_drain_all();
	walspeed_ring_store_disarm();
}

static bool
ring_backlog(WalspeedBacklog *backlog)
{
	WalspeedRingCursor drained;
	WalspeedRingCursor durable;
	bool		armed = walspeed_ring_store_cursors(&drained, &durable);

	backlog->capacity = walspeed_ring_capacity(&walspeed_ring->header);
	backlog->used = durable.position - drained.position;
	backlog->drained = drained.lsn;
	return armed;
}

const WalspeedEngine walspeed_ring_engine = {
	.name = "ring",
	.announces_claims = true,
	.shmem = ring_shmem,
	.examine = ring_examine,
	.startup = walspeed_ring_store_startup,
	.describe = ring_describe,
	.method = ring_method,
	.refuse_open_direct = ring_refuse_open_direct,
	.open_choices = walspeed_ring_store_open_choices,
	.refuse_overlap = walspeed_method_refuse_overlap,
	.arm = ring_arm,
	.flush = walspeed_append_flush,
	.write = walspeed_append_write,
	.background = walspeed_drain_stand_in,
	.look_ahead = walspeed_ring_store_look_ahead,
	.work = walspeed_drain_step,
	.fill_files = walspeed_drain_for_reader,
	.sync_files = walspeed_drain_all,
	.disarm = ring_disarm,
	.backlog = ring_backlog,
	.receiver = &walspeed_ring_receiver,
};
