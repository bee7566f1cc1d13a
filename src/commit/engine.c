/*-------------------------------------------------------------------------
 *
 * engine.c
 *	  Leads xlog.c's seams to the commit engine.
 *
 * In stock, a commit inserts its record into the WAL buffers and calls
 * XLogFlush(), which writes and flushes under WALWriteLock. Here, once
 * recovery has ended, XLogFlush() calls walspeed_engine_flush() instead. That
 * waits for earlier insertions, and has the engine make the WAL durable. The
 * engine then "publishes" it, that is, advances the same flush position that
 * stock does.
 *
 * The rest of PostgreSQL trusts that position and nothing else: a commit is
 * acknowledged, a data page is written and a standby may use WAL only once
 * the position has passed it. So a commit is durable under any engine that
 * never publishes more than a crash would leave to recovery. engine.h has that
 * contract, and each engine's main file says how it is kept.
 *
 *   disk/          overlapping writes to the segments (disk.c)
 *   mapped/        stores into segments on persistent memory (mapped.c)
 *   ring/          a file on faster storage in front of pg_wal (ring.c)
 *   choice.c       which of them is in force
 *   medium.c       whether the storage is persistent memory
 *   method.c       how a write to a block device is made durable
 *   tuning/        which method, and how many writes, pay at present (tuner.c)
 *   xlog_access.c  the engines' way into xlog.c; padding.c builds its no-ops
 *   map_cache.c    a process's mappings of segments, or of the ring
 *   worker.c       the background process that works for the engine
 *   segments/      creating, opening and archiving segments (segment.c)
 *   stream/        a standby's WAL (receiver.c), and sending it early (sender.c)
 *   stale/         erasing what a crash left past the end of WAL (scrub.c)
 *   tail/          a crashed standby's unconfirmed WAL (tail.c)
 *
 * docs/internals/commit.md has the design.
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
#include "walspeed/commit/medium.h"
#include "walspeed/commit/stream/marker.h"
#include "walspeed/commit/xlog_access.h"
#include "walspeed/core/commit_waits.h"
#include "walspeed/core/helpers.h"
#include "walspeed/core/injection.h"
#include "walspeed/core/settings.h"
#include "walspeed/core/stats.h"
#include "walspeed/seams.h"

/* The WAL writer is woken each time that this much WAL has piled up. */
#define WRITE_BEHIND_BYTES (256 * 1024)

/* A command that has filled this many pages is in no hurry to commit. */
#define BULK_PAGES 16

/*
 * Who writes WAL. The engine does so only while it is ARMED.
 *
 *   WAITING -> ARMED -> DISARMED
 *           -> DECLINED
 *
 * The startup process leaves WAITING at the end of recovery, and the
 * checkpointer leaves ARMED at shutdown. With no engine the state stays
 * WAITING, and a crash starts it over.
 */
typedef enum EngineState
{
	ENGINE_WAITING,
	ENGINE_ARMED,
	ENGINE_DISARMED,
	ENGINE_DECLINED,			/* it could not be armed */
} EngineState;

const WalspeedEngine *walspeed_engine;

static pg_atomic_uint32 *engine_state;

/* The WAL pages that this process has filled since it last looked ahead. */
static uint64 pages_since_idle;

/*
 * Each change is made by the only process that may write WAL at that time. The
 * barrier puts all that the engine has set up before the new state. Its
 * partner is the spinlock under which the startup process then ends recovery,
 * or the latch that wakes the worker, so the test of the state on every commit
 * can be a plain load.
 */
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
 * Hands WAL over to the engine. The startup process calls this at the end of
 * recovery, while it is still the only one that may write WAL. PostgreSQL's
 * own code first flushes all that there is, so that the engine starts with
 * nothing in flight.
 */
void
walspeed_engine_arm(TimeLineID tli)
{
	XLogRecPtr	end;
	const char *obstacle;

	walspeed_marker_obey();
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

/* Did the chosen engine fail to take over, leaving WAL to PostgreSQL? */
bool
walspeed_engine_has_declined(void)
{
	/* A setting can be shown before shared memory exists. */
	return engine_state != NULL && pg_atomic_read_u32(engine_state) == ENGINE_DECLINED;
}

/*
 * Hands WAL back to PostgreSQL, if the engine keeps any outside pg_wal. The
 * checkpointer calls this before the shutdown checkpoint, when nobody else
 * writes WAL any more. A cleanly stopped cluster is then complete without the
 * engine, and stock can start it.
 */
void
walspeed_engine_disarm(void)
{
	walspeed_marker_remove();
	if (walspeed_engine_armed() && walspeed_engine->disarm)
	{
		XLogFlush(walspeed_xlog_insert_end());
		walspeed_engine->disarm();
		change_state(ENGINE_ARMED, ENGINE_DISARMED);
	}

	/* The shutdown checkpoint must be the very next record. */
	walspeed_xlog_forget_fork_point();
}

/*
 * For the seams: is it the engine's job to write WAL, and not XLogWrite()'s?
 */
bool
walspeed_engine_armed(void)
{
	return pg_atomic_read_u32(engine_state) == ENGINE_ARMED;
}

/*
 * GetXLogBuffer() asks this, with an insertion lock held. Returns where WAL at
 * "ptr" is to be stored, or NULL for PostgreSQL's buffers. The pointer is good
 * to the end of its page, until this process next calls the engine.
 */
char *
walspeed_engine_insert_ptr(XLogRecPtr ptr)
{
	if (walspeed_engine == NULL || walspeed_engine->insert_ptr == NULL || !walspeed_engine_armed())
		return NULL;
	return walspeed_engine->insert_ptr(ptr);
}

/*
 * Is this flush a transaction's commit? Only then may the engine delay it or
 * pad WAL. A flush for the sake of a data page should not wait for company,
 * and no record may follow a shutdown checkpoint. Only transactions set the
 * flag that we test.
 */
bool
walspeed_engine_is_committing(void)
{
	return (MyProc->delayChkptFlags & DELAY_CHKPT_START) != 0;
}

/*
 * XLogFlush() calls this before it flushes, under the stock engine too. Returns
 * the time for walspeed_commit_wait_end(), or 0 if this flush is not timed.
 */
int64
walspeed_engine_time_flush(void)
{
	if (!walspeed_engine_is_committing())
		return 0;
	return walspeed_commit_wait_begin(walspeed_medium != WALSPEED_MEDIUM_BLOCK && walspeed_engine_armed());
}

/* The operator's commit_delay in microseconds, on stock's conditions. */
int
walspeed_engine_commit_delay(void)
{
	return CommitDelay > 0 && enableFsync && MinimumActiveBackends(CommitSiblings) ? CommitDelay : 0;
}

/*
 * Returns once WAL is durable and published up to "upto". XLogFlush() calls
 * this in a critical section, with the engine armed and no insertion lock
 * held.
 *
 * A corrupt data page can ask for WAL that does not exist. We then flush what
 * there is, and XLogFlush() reports the rest.
 */
void
walspeed_engine_flush(XLogRecPtr upto)
{
	bool		is_commit = walspeed_engine_is_committing();
	XLogRecPtr	ready;

	Assert(CritSectionCount > 0);
	if (is_commit)
		walspeed_count(WALSPEED_COMMITS, 1);
	if (is_commit && !walspeed_engine->delays_commits && walspeed_engine_commit_delay() > 0)
		pg_usleep(CommitDelay);
	ready = walspeed_xlog_wait_insertions(upto);
	walspeed_engine->flush(Min(upto, ready), ready);
	walspeed_helper_rouse(WALSPEED_WORKER);
	Assert(walspeed_xlog_flushed() >= Min(upto, ready));
}

/*
 * On return, all flushed WAL is durable in its segments, and not only in a
 * ring. A checkpoint calls this before it updates pg_control and recycles
 * segments. So does a segment switch, whose caller expects the finished file
 * to be archived.
 */
void
walspeed_engine_sync_files(void)
{
	if (walspeed_engine_armed() && walspeed_engine->sync_files)
		walspeed_engine->sync_files();
}

/*
 * A backend calls this when it has answered its client. Nobody is waiting for
 * it, so it is a good time to take page faults for coming WAL.
 */
void
walspeed_engine_idle(void)
{
	/* This gives a test fork points without a standby that takes early WAL. */
	if (WALSPEED_INJECTED("fork-points-wanted"))
		(void) walspeed_xlog_want_fork_point(walspeed_xlog_insert_end(), PG_UINT64_MAX);

	pages_since_idle = 0;
	if (walspeed_engine_armed() && walspeed_engine->look_ahead)
		walspeed_engine->look_ahead();
}

/*
 * An inserter calls this when it needs a buffer that still holds unwritten
 * WAL, up to "upto". It may hold an insertion lock, and must have advertised
 * its progress, or it would wait here for its own record.
 */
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

/*
 * One round of the WAL writer, in place of the second half of
 * XLogBackgroundFlush(). It makes WAL durable up to "upto", which covers
 * asynchronous commits. Returns whether there was work, so that an idle WAL
 * writer can hibernate.
 */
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

/* Any process may call this, even in a critical section. */
void
walspeed_engine_wake_walwriter(void)
{
	ProcNumber	walwriter = ((volatile PROC_HDR *) ProcGlobal)->walwriterProc;

	if (walwriter != INVALID_PROC_NUMBER)
		SetLatch(&GetPGProcByNumber(walwriter)->procLatch);
}

/*
 * XLogInsertRecord() calls this for a record that crossed a page boundary,
 * having released its insertion lock. It starts full pages on their way, so
 * that a commit finds little left to write.
 */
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
 * WALRead() asks this first. It returns true if it has served the read from
 * the WAL buffers, as the file may not be in the page cache, or may not have
 * that WAL yet. After false, the caller reads the file, and we have seen to it
 * that the WAL is there.
 */
bool
walspeed_engine_read(XLogReaderState *reader, char *dst, XLogRecPtr from, Size count, TimeLineID tli)
{
	if (count == 0 || !walspeed_engine_armed() || walspeed_engine->insert_ptr != NULL)
		return false;
	if (from + count > walspeed_xlog_flushed() || WALReadFromBuffers(dst, from, count, tli) != count)
	{
		if (walspeed_engine->fill_files)
			walspeed_engine->fill_files(from + count);
		else
			walspeed_count(WALSPEED_READ_BACK_BYTES, count);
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
