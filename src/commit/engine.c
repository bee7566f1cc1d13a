/*-------------------------------------------------------------------------
 *
 * engine.c
 *	  Leads xlog.c's seams to the commit engine.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "executor/instrument.h"
#include "miscadmin.h"
#include "postmaster/walwriter.h"
#include "replication/walsender.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/pgstat_internal.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/xlog_access.h"
#include "walspeed/core/commit_waits.h"
#include "walspeed/core/helpers.h"
#include "walspeed/core/settings.h"
#include "walspeed/core/stats.h"
#include "walspeed/seams.h"

/* The WAL writer is woken each time that this much WAL has piled up. */
#define WRITE_BEHIND_BYTES (256 * 1024)

/* A command that has filled this many pages is in no hurry to commit. */
#define BULK_PAGES 16

typedef enum EngineState
{
	ENGINE_WAITING,
	ENGINE_ARMED,
	ENGINE_DISARMED,
	ENGINE_DECLINED,			/* it could not be armed */
} EngineState;

const WalspeedEngine *walspeed_engine;

static pg_atomic_uint32 *engine_state;
static uint64 pages_since_idle;

static void
change_state(EngineState from, EngineState to)
{
	Assert(pg_atomic_read_u32(engine_state) == from);
	pg_atomic_write_membarrier_u32(engine_state, to);
}

static void
log_totals(int code, Datum arg)
{
	uint64		writes = pg_atomic_read_u64(walspeed_counter(WALSPEED_WRITES));

	if (writes > 0 || pg_atomic_read_u32(engine_state) != ENGINE_WAITING)
		ereport(LOG,
				errmsg("walspeed: engine %s made %" PRIu64 " durable writes for %" PRIu64 " commits",
					   walspeed_engine->name, writes,
					   pg_atomic_read_u64(walspeed_counter(WALSPEED_COMMITS))));
}

static void
init_shmem(void *memory)
{
	engine_state = memory;
	pg_atomic_init_u32(engine_state, ENGINE_WAITING);
	if (walspeed_engine)
		on_shmem_exit(log_totals, 0);
}

const WalspeedShmem walspeed_engine_shmem = {
	.name = "walspeed engine",
	.size = sizeof(pg_atomic_uint32),
	.init = init_shmem,
};

/* Are segments written with direct I/O? */
bool
walspeed_engine_bypasses_cache(void)
{
	uint32		block_size;

	return walspeed_engine && !walspeed_engine->fill_files && walspeed_engine->method(&block_size).direct;
}

/*
 * Called by the startup process while it is still the only one that may write
 * WAL. The others learn that recovery is over through a spinlock, after this.
 */
void
walspeed_engine_arm(TimeLineID tli)
{
	XLogRecPtr	end;
	const char *obstacle;

	if (walspeed_engine == NULL)
		return;
	end = walspeed_xlog_insert_end();
	XLogFlush(end);
	obstacle = walspeed_engine->arm(end, tli);

	/* Stock would start here, so a full volume must not keep us closed. */
	if (obstacle != NULL)
		ereport(WARNING,
				errmsg("walspeed: engine %s is not in use: %s", walspeed_engine->name, obstacle),
				errdetail("PostgreSQL's own code writes WAL until the next start. Commits are durable, but may be slower."),
				errhint("Remove that cause, then restart the server."));
	change_state(ENGINE_WAITING, obstacle ? ENGINE_DECLINED : ENGINE_ARMED);
	(void) walspeed_helper_wake(WALSPEED_WORKER);
}

bool
walspeed_engine_has_declined(void)
{
	/* A setting can be shown before shared memory exists. */
	return engine_state != NULL && pg_atomic_read_u32(engine_state) == ENGINE_DECLINED;
}

/* Only the checkpointer still writes WAL, and what it writes next is PostgreSQL's to flush. */
void
walspeed_engine_disarm(void)
{
	if (!walspeed_engine_armed() || !walspeed_engine->disarm)
		return;
	XLogFlush(walspeed_xlog_insert_end());
	walspeed_engine->disarm();
	change_state(ENGINE_ARMED, ENGINE_DISARMED);
}

bool
walspeed_engine_armed(void)
{
	return pg_atomic_read_u32(engine_state) == ENGINE_ARMED;
}

/* Returns where WAL at "ptr" is to be stored, or NULL for PostgreSQL's buffers. */
char *
walspeed_engine_insert_ptr(XLogRecPtr ptr)
{
	if (walspeed_engine == NULL || walspeed_engine->insert_ptr == NULL || !walspeed_engine_armed())
		return NULL;
	return walspeed_engine->insert_ptr(ptr);
}

/*
 * Only transactions set this flag. So nothing pads after a shutdown checkpoint,
 * and a flush for the sake of a data page is not delayed.
 */
bool
walspeed_engine_is_committing(void)
{
	return (MyProc->delayChkptFlags & DELAY_CHKPT_START) != 0;
}

/* The operator's commit_delay in microseconds, on stock's conditions. */
int
walspeed_engine_commit_delay(void)
{
	return CommitDelay > 0 && enableFsync && MinimumActiveBackends(CommitSiblings) ? CommitDelay : 0;
}

/* XLogFlush() reports a request past the end of WAL, from a corrupt page. */
void
walspeed_engine_flush(XLogRecPtr upto)
{
	bool		is_commit = walspeed_engine_is_committing();
	int64		began_ns = walspeed_commit_wait_begin();
	XLogRecPtr	ready;

	Assert(CritSectionCount > 0);
	if (is_commit)
		walspeed_count(WALSPEED_COMMITS, 1);
	if (is_commit && !walspeed_engine->delays_commits && walspeed_engine_commit_delay() > 0)
		pg_usleep(CommitDelay);
	ready = walspeed_xlog_wait_insertions(upto);
	walspeed_engine->flush(Min(upto, ready), ready);
	walspeed_helper_rouse(WALSPEED_WORKER);
	if (is_commit)
		walspeed_commit_wait_end(began_ns);
	Assert(walspeed_xlog_flushed() >= Min(upto, ready));
}

/* On return, all flushed WAL is durable in its segments. */
void
walspeed_engine_sync_files(void)
{
	if (walspeed_engine_armed() && walspeed_engine->sync_files)
		walspeed_engine->sync_files();
}

/* A backend has answered its client, so nobody is waiting for it. */
void
walspeed_engine_idle(void)
{
	pages_since_idle = 0;
	if (walspeed_engine_armed() && walspeed_engine->look_ahead)
		walspeed_engine->look_ahead();
}

/* An inserter needs a buffer that still holds unwritten WAL. */
void
walspeed_engine_write(XLogRecPtr upto)
{
	XLogRecPtr	ready = walspeed_xlog_wait_insertions(upto);
	bool		wrote;

	START_CRIT_SECTION();
	wrote = walspeed_engine->write(upto, ready - ready % XLOG_BLCKSZ);
	END_CRIT_SECTION();
	if (wrote)
	{
		walspeed_helper_rouse(WALSPEED_WORKER);
		pgWalUsage.wal_buffers_full++;
		pgstat_report_fixed = true;
	}
}

/* The WAL writer's round. Returns whether there was work. */
bool
walspeed_engine_background(XLogRecPtr upto)
{
	XLogRecPtr	before = walspeed_xlog_flushed();
	bool		busy;

	START_CRIT_SECTION();
	if (walspeed_engine->background)
		walspeed_engine->background();
	busy = upto > walspeed_xlog_flushed();
	if (busy)
	{
		walspeed_xlog_wait_insertions(upto);
		if (walspeed_engine->write(upto, upto))
			walspeed_count(WALSPEED_BACKGROUND_WRITES, 1);
	}
	END_CRIT_SECTION();

	if (walspeed_xlog_flushed() != before)
		walspeed_helper_rouse(WALSPEED_WORKER);
	WalSndWakeupProcessRequests(true, true);
	if (walspeed_engine->insert_ptr == NULL)
		walspeed_xlog_prepare_buffers();
	walspeed_engine_idle();
	return busy;
}

void
walspeed_engine_wake_walwriter(void)
{
	ProcNumber	walwriter = ((volatile PROC_HDR *) ProcGlobal)->walwriterProc;

	if (walwriter != INVALID_PROC_NUMBER)
		SetLatch(&GetPGProcByNumber(walwriter)->procLatch);
}

/* Starts full pages on their way, so that a commit finds little left to write. */
void
walspeed_engine_pages_filled(XLogRecPtr start, XLogRecPtr end)
{
	uint64		stride = WRITE_BEHIND_BYTES;

	if (!walspeed_engine_armed())
		return;
	if (!walspeed_may_tune(WALSPEED_TUNE_WAL_WRITER_FLUSH_AFTER))
		stride = (uint64) Max(WalWriterFlushAfter, 1) * XLOG_BLCKSZ;
	if (start / stride != end / stride && end >= walspeed_xlog_flushed() + stride / 2)
		walspeed_engine_wake_walwriter();
	pages_since_idle += end / XLOG_BLCKSZ - start / XLOG_BLCKSZ;
	if (pages_since_idle >= BULK_PAGES)
		walspeed_engine_idle();
}

/*
 * Serves a WALRead() from the buffers if the file would be slow, or does not
 * have that WAL yet. Otherwise sees to it that the file does.
 */
bool
walspeed_engine_read(XLogReaderState *reader, char *dst, XLogRecPtr from, Size count, TimeLineID tli)
{
	if (count == 0 || !walspeed_engine_armed() || !(walspeed_engine->fill_files || walspeed_engine_bypasses_cache()))
		return false;
	if (from + count > walspeed_xlog_flushed() || WALReadFromBuffers(dst, from, count, tli) != count)
	{
		if (walspeed_engine->fill_files)
			walspeed_engine->fill_files(from + count);
		return false;
	}

	/*
	 * The reader is about to note that it is in this segment, and would take
	 * the file that it has open for this segment's.
	 */
	if (reader->seg.ws_file >= 0 && !XLByteInSeg(from, reader->seg.ws_segno, wal_segment_size))
		reader->routine.segment_close(reader);
	return true;
}
