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

/* In rising order of how early the server opens. */
typedef enum WalspeedRestart
{
	WALSPEED_RESTART_SERIAL,
	WALSPEED_RESTART_PARALLEL,
	WALSPEED_RESTART_INSTANT,
} WalspeedRestart;

/* PostgreSQL's settings that walspeed tunes unless the operator has set them. */
typedef enum WalspeedTunable
{
	WALSPEED_TUNE_COMMIT_DELAY,
	WALSPEED_TUNE_WAL_RECYCLE,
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
#define WALSPEED_MAX_RESTART_WORKERS 16
#define WALSPEED_MIN_RESTART_MEMORY_KB 128
#define WALSPEED_MAX_RESTART_MEMORY_KB (64 * 1024 * 1024)

/* docs/settings.md describes these. */
extern int	walspeed_engine_setting;
extern int	walspeed_preallocate_mb;	/* -1 is automatic */
extern bool walspeed_padding;
extern char *walspeed_ring_directory;
extern int	walspeed_ring_size_mb;
extern bool walspeed_early_wal;
extern bool walspeed_pmem_emulation;
extern bool walspeed_replay_enabled;
extern int	walspeed_replay_reads;
extern int	walspeed_restore_ahead;
extern int	walspeed_restart_setting;
extern int	walspeed_restart_workers;	/* -1 is automatic */
extern int	walspeed_restart_memory_kb; /* likewise */

/* Called once, as the server starts. A bad walspeed.* setting is reported at "elevel". */
extern void walspeed_settings_define(int elevel);

extern const char *walspeed_restart_name(WalspeedRestart mode);

/* Might this server recover page by page? Has the operator chosen the mode? */
extern bool walspeed_restart_is_wanted(void);
extern bool walspeed_restart_is_set(void);

extern const char *walspeed_tunable_name(WalspeedTunable tunable);

/*
 * Has the operator left this setting alone? A reload can change the answer. It
 * is cheap, and safe in a critical section.
 */
extern bool walspeed_may_tune(WalspeedTunable tunable);

#endif							/* WALSPEED_SETTINGS_H */
