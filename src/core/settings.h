/*-------------------------------------------------------------------------
 *
 * settings.h
 *	  The walspeed.* settings.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_SETTINGS_H
#define WALSPEED_SETTINGS_H

typedef enum WalspeedEngineSetting
{
	WALSPEED_ENGINE_AUTO,
	WALSPEED_ENGINE_DISK,
	WALSPEED_ENGINE_MAPPED,
	WALSPEED_ENGINE_RING,
	WALSPEED_ENGINE_STOCK,
} WalspeedEngineSetting;

typedef enum WalspeedReplayReads
{
	WALSPEED_REPLAY_READS_AUTO,
	WALSPEED_REPLAY_READS_HINT,
	WALSPEED_REPLAY_READS_ASYNC,
} WalspeedReplayReads;

/* Protections that a test build can leave out, to prove that its tests notice. */
typedef enum WalspeedFault
{
	WALSPEED_FAULT_NONE,
	WALSPEED_FAULT_NO_FLUSH,
	WALSPEED_FAULT_PUBLISH_EARLY,
	WALSPEED_FAULT_OVERLAP,
	WALSPEED_FAULT_ZERO_OVERLAP,
	WALSPEED_FAULT_NO_PAGE_ZEROING,
	WALSPEED_FAULT_NO_NAME_FLUSH,
	WALSPEED_FAULT_NO_ARCHIVE_REPAIR,
	WALSPEED_FAULT_NO_SCRUB,
	WALSPEED_FAULT_NO_SCRUB_FLUSH,
	WALSPEED_FAULT_NO_SALVAGE_FLUSH,
	WALSPEED_FAULT_NO_DAMAGE_CHECK,
	WALSPEED_FAULT_NO_LOAD_SYNC,
	WALSPEED_FAULT_NO_LOAD_LOG,
	WALSPEED_FAULT_LOG_TRUNCATED,
	WALSPEED_FAULT_LOW_BOUND,
	WALSPEED_FAULT_FILE_SIZE_BOUND,
	WALSPEED_FAULT_NO_STORE_FENCE,
	WALSPEED_FAULT_OWN_LINES_ONLY,
	WALSPEED_FAULT_NO_SEGMENT_ZEROING,
	WALSPEED_FAULT_NO_ZERO_FLUSH,
	WALSPEED_FAULT_NO_HEADER_FLUSH,
	WALSPEED_FAULT_NO_DRAIN_FLUSH,
	WALSPEED_FAULT_NO_REPLAY_FLUSH,
	WALSPEED_FAULT_NO_FENCE_FLUSH,
	WALSPEED_FAULT_NO_DATA_SYNC,
	WALSPEED_FAULT_DATA_SYNC_FAILS,
	WALSPEED_FAULT_NO_WAL_SYNC,
	WALSPEED_FAULT_NO_SYNC_REQUEST,
	WALSPEED_FAULT_NO_MIN_RECOVERY_POINT,
	WALSPEED_FAULT_STALE_MIN_RECOVERY_POINT,
	WALSPEED_FAULT_STALE_FILES,
	WALSPEED_FAULT_NO_READ_BARRIER,
	WALSPEED_FAULT_HINTS_LOST,
	WALSPEED_FAULT_READ_OVERWRITTEN,
} WalspeedFault;

#if defined(USE_INJECTION_POINTS) && !defined(FRONTEND)
extern int	walspeed_debug_fault;
#define WALSPEED_FAULT(name) (walspeed_debug_fault == WALSPEED_FAULT_##name)
#else
#define WALSPEED_FAULT(name) false
#endif

/* A test build can do without helpers, whatever the fault, to show that none is needed. */
#ifdef USE_INJECTION_POINTS
extern bool walspeed_debug_helpers;
#define WALSPEED_HELPERS_ALLOWED walspeed_debug_helpers
#else
#define WALSPEED_HELPERS_ALLOWED true
#endif

/* PostgreSQL's settings that walspeed tunes unless the operator has set them. */
typedef enum WalspeedTunable
{
	WALSPEED_TUNE_COMMIT_DELAY,
	WALSPEED_TUNE_WAL_SKIP_THRESHOLD,
	WALSPEED_TUNE_WAL_SYNC_METHOD,
	WALSPEED_TUNE_WAL_WRITER_FLUSH_AFTER,
	WALSPEED_TUNE_MAINTENANCE_IO_CONCURRENCY,
	WALSPEED_TUNE_IO_WORKERS,
	WALSPEED_TUNE_WAL_DECODE_BUFFER_SIZE,
	WALSPEED_TUNE_RECOVERY_INIT_SYNC_METHOD,
	WALSPEED_NUM_TUNABLES,
} WalspeedTunable;

#define WALSPEED_MAX_RESTORE_AHEAD 64

extern int	walspeed_engine_setting;
extern int	walspeed_preallocate_mb;	/* -1 is automatic */
extern bool walspeed_padding;
extern char *walspeed_ring_directory;
extern int	walspeed_ring_size_mb;
extern bool walspeed_pmem_emulation;
extern bool walspeed_replay_enabled;
extern int	walspeed_replay_reads;
extern int	walspeed_restore_ahead;

extern void walspeed_settings_define(void);
extern bool walspeed_may_tune(WalspeedTunable tunable);

#endif							/* WALSPEED_SETTINGS_H */
