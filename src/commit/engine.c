/*-------------------------------------------------------------------------
 *
 * engine.c
 *	  Chooses the commit engine, and leads xlog.c's seams to it.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "executor/instrument.h"
#include "miscadmin.h"
#include "postmaster/walwriter.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "storage/shmem.h"
#include "utils/guc_tables.h"
#include "utils/pgstat_internal.h"
#include "walspeed/commit/disk/disk.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/xlog_access.h"
#include "walspeed/core/settings.h"
#include "walspeed/core/stats.h"
#include "walspeed/seams.h"

/* The WAL writer is woken each time that this much WAL has piled up. */
#define WRITE_BEHIND_BYTES (256 * 1024)

const WalspeedEngine *walspeed_engine;

static const char *engine_reason;
static pg_atomic_uint32 *engine_armed;

/* Returns whether an engine is in force. */
bool
walspeed_engine_select(void)
{
	if (!IsPostmasterEnvironment)
		engine_reason = "single-user mode";
	else if (walspeed_engine_setting == WALSPEED_ENGINE_AUTO)
		engine_reason = "chosen automatically";
	else
		engine_reason = "set by walspeed.engine";

	if (IsPostmasterEnvironment && walspeed_engine_setting != WALSPEED_ENGINE_STOCK)
		walspeed_engine = &walspeed_disk_engine;
	return walspeed_engine != NULL;
}

/* Returns NULL before the storage has been examined, too. */
static const char *
refuse_open_direct(void)
{
	if (!IsPostmasterEnvironment || engine_armed == NULL)
		return NULL;
	if (walspeed_engine == NULL)
		return "the stock engine does not have this method";
	return walspeed_engine->refuse_open_direct();
}

bool
walspeed_check_wal_sync_method(int *newval, void **extra, GucSource source)
{
	const char *reason = *newval == WAL_SYNC_METHOD_OPEN_DIRECT ? refuse_open_direct() : NULL;

	if (reason == NULL)
		return true;
	GUC_check_errdetail("\"open_direct\" cannot be used: %s.", reason);
	GUC_check_errhint("Leave \"wal_sync_method\" unset, and a safe method is chosen.");
	return false;
}

/* Monitoring needs the method in force to make sense of pg_stat_io's fsync counts. */
const char *
walspeed_show_wal_sync_method(void)
{
	uint32		block_size;

	if (walspeed_engine && enableFsync && walspeed_may_tune(WALSPEED_TUNE_WAL_SYNC_METHOD))
		return walspeed_sync_name(walspeed_engine->method(&block_size).sync);
	return config_enum_lookup_by_value((struct config_enum *) find_option("wal_sync_method", false, false, ERROR),
									   wal_sync_method);
}

static void
log_totals(int code, Datum arg)
{
	if (walspeed_armed())
		ereport(LOG,
				errmsg("walspeed: engine %s made %" PRIu64 " durable writes for %" PRIu64 " commits",
					   walspeed_engine->name,
					   pg_atomic_read_u64(walspeed_counter(WALSPEED_WRITES)),
					   pg_atomic_read_u64(walspeed_counter(WALSPEED_COMMITS))));
}

Size
walspeed_engine_shmem_size(void)
{
	return add_size(sizeof(pg_atomic_uint32), walspeed_engine ? walspeed_engine->shmem_size() : 0);
}

void
walspeed_engine_shmem_init(void)
{
	bool		found;

	engine_armed = ShmemInitStruct("walspeed engine", sizeof(pg_atomic_uint32), &found);
	pg_atomic_init_u32(engine_armed, false);
	if (walspeed_engine)
	{
		walspeed_engine->shmem_init();
		on_shmem_exit(log_totals, 0);
	}

	if (wal_sync_method == WAL_SYNC_METHOD_OPEN_DIRECT && refuse_open_direct())
		ereport(FATAL,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"wal_sync_method\" cannot be \"open_direct\" for \"%s\": %s",
					   XLOGDIR, refuse_open_direct()),
				errhint("Leave \"wal_sync_method\" unset, and a safe method is chosen."));
}

void
walspeed_engine_announce(void)
{
	if (walspeed_engine)
		ereport(LOG,
				errmsg("walspeed: engine %s (%s): %s",
					   walspeed_engine->name, engine_reason, walspeed_engine->describe()));
	else
		ereport(IsPostmasterEnvironment ? LOG : NOTICE,
				errmsg("walspeed: engine stock (%s)", engine_reason));
}

bool
walspeed_engine_bypasses_cache(void)
{
	uint32		block_size;

	return walspeed_engine && walspeed_engine->method(&block_size).direct;
}

/*
 * Called by the startup process while it is still the only one that may write
 * WAL. The others learn that recovery is over through a spinlock, after this.
 */
void
walspeed_arm(TimeLineID tli)
{
	XLogRecPtr	end;

	if (walspeed_engine == NULL)
		return;
	end = walspeed_xlog_insert_end();
	XLogFlush(end);
	walspeed_engine->arm(end, tli);
	pg_atomic_write_membarrier_u32(engine_armed, true);
}

bool
walspeed_armed(void)
{
	return pg_atomic_read_u32(engine_armed);
}

/* XLogFlush() reports a request past the end of WAL, from a corrupt page. */
void
walspeed_flush(XLogRecPtr upto)
{
	XLogRecPtr	ready = walspeed_xlog_wait_insertions(upto);

	walspeed_engine->flush(Min(upto, ready), ready);
}

/* An inserter needs a buffer that still holds unwritten WAL. */
void
walspeed_write(XLogRecPtr upto)
{
	XLogRecPtr	ready = walspeed_xlog_wait_insertions(upto);
	bool		wrote;

	START_CRIT_SECTION();
	wrote = walspeed_engine->write(upto, ready - ready % XLOG_BLCKSZ);
	END_CRIT_SECTION();
	if (wrote)
	{
		pgWalUsage.wal_buffers_full++;
		pgstat_report_fixed = true;
	}
}

/* The WAL writer's round. Returns whether there was work. */
bool
walspeed_background(XLogRecPtr upto)
{
	bool		busy;

	START_CRIT_SECTION();
	walspeed_engine->background();
	busy = upto > walspeed_xlog_flushed();
	if (busy)
	{
		walspeed_xlog_wait_insertions(upto);
		if (walspeed_engine->write(upto, upto))
			walspeed_count(WALSPEED_BACKGROUND_WRITES, 1);
	}
	END_CRIT_SECTION();

	walspeed_xlog_prepare_buffers();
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
walspeed_pages_filled(XLogRecPtr start, XLogRecPtr end)
{
	uint64		stride = WRITE_BEHIND_BYTES;

	if (!walspeed_armed())
		return;
	if (!walspeed_may_tune(WALSPEED_TUNE_WAL_WRITER_FLUSH_AFTER))
		stride = (uint64) Max(WalWriterFlushAfter, 1) * XLOG_BLCKSZ;
	if (start / stride != end / stride && end >= walspeed_xlog_flushed() + stride / 2)
		walspeed_engine_wake_walwriter();
}

/* Serves a WALRead() from the buffers if it can, to spare it a trip to the disk. */
bool
walspeed_read(XLogReaderState *reader, char *dst, XLogRecPtr from, Size count, TimeLineID tli)
{
	if (count == 0 || !walspeed_armed() || !walspeed_engine_bypasses_cache() ||
		from + count > walspeed_xlog_flushed() ||
		WALReadFromBuffers(dst, from, count, tli) != count)
		return false;

	/*
	 * The reader is about to note that it is in this segment, and would take
	 * the file that it has open for this segment's.
	 */
	if (reader->seg.ws_file >= 0 && !XLByteInSeg(from, reader->seg.ws_segno, wal_segment_size))
		reader->routine.segment_close(reader);
	return true;
}
