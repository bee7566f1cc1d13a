/*-------------------------------------------------------------------------
 *
 * seams.h
 *	  Everything that the patches call.
 *
 * No patch includes another walspeed header, and no PostgreSQL header includes
 * this one, so that the extension ABI stays stock's.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_SEAMS_H
#define WALSPEED_SEAMS_H

#include "access/xlogreader.h"
#include "catalog/pg_control.h"
#include "lib/stringinfo.h"
#include "storage/buf_internals.h"
#include "storage/bufmgr.h"
#include "utils/guc.h"

/* Clear of enum WalSyncMethod, whose header is left alone. */
#define WAL_SYNC_METHOD_OPEN_DIRECT 100

/* Compiles a function, with all that it calls, once more for wider vectors. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define WALSPEED_VECTOR_CLONES __attribute__((target_clones("avx2", "default"), flatten))
#else
#define WALSPEED_VECTOR_CLONES
#endif

/* walspeed.replay */
extern bool walspeed_replay_enabled;

/* replay/state.c: that is on, and this process applies records. */
extern bool walspeed_applying_records;

/* replay/state.c: and it chains those that change pages, instead of applying them. */
extern bool walspeed_analysing;

/* walspeed.c */
extern void walspeed_init(void);
extern Size walspeed_shmem_size(void);
extern void walspeed_shmem_init(void);
extern void walspeed_startup(const ControlFileData *control);
extern void walspeed_logger_started(void);

/* core/commit_waits.c */
extern void walspeed_commit_wait_end(int64 began_ns);
extern int64 walspeed_standby_wait_begin(void);
extern void walspeed_standby_wait_end(int64 began_ns);

/* preflight/preflight.c: this process only checks whether a server could start. */
extern bool walspeed_preflight;
extern bool walspeed_preflight_begin(const char *name);
pg_noreturn extern void walspeed_preflight_run(void);

/* preflight/configuration.c */
extern void walspeed_preflight_bad_values(const ConfigVariable *items);

/* preflight/libraries.c */
extern bool walspeed_skip_library_init;

/* core/helpers.c */
struct BackgroundWorker;
struct RegisteredBgWorker;
pg_noreturn extern void walspeed_helper_main(Datum number);
extern int	walspeed_worker_slots(void);
extern int	walspeed_locking_backends(void);
extern bool walspeed_worker_is_helper(const struct BackgroundWorker *worker);
extern bool walspeed_worker_may_start(struct RegisteredBgWorker *rw);
extern bool walspeed_worker_exited(struct RegisteredBgWorker *rw);
extern void walspeed_worker_crashed(struct RegisteredBgWorker *rw);

/* core/shmem.c */
extern void *walspeed_shmem_address(Size size);
extern void walspeed_shmem_unmap(void);

/* commit/engine.c */
extern void walspeed_engine_arm(TimeLineID tli);
extern void walspeed_engine_disarm(void);
extern bool walspeed_engine_armed(void);
extern char *walspeed_engine_insert_ptr(XLogRecPtr ptr);
extern int64 walspeed_engine_time_flush(void);
extern void walspeed_engine_flush(XLogRecPtr upto);
extern void walspeed_engine_write(XLogRecPtr upto);
extern bool walspeed_engine_background(XLogRecPtr upto);
extern void walspeed_engine_pages_filled(XLogRecPtr start, XLogRecPtr end);
extern bool walspeed_engine_read(XLogReaderState *reader, char *dst, XLogRecPtr from,
								 Size count, TimeLineID tli);
extern void walspeed_engine_sync_files(void);
extern void walspeed_engine_idle(void);

/* commit/segments/archive.c */
extern void walspeed_archive_begin_redo(XLogRecPtr redo, List *history);
extern void walspeed_archive_record_read(XLogReaderState *reader, List *history);
extern void walspeed_archive_catch_up(List *history);
extern void walspeed_archive_end_recovery(List *history);

/* commit/choice.c */
extern bool walspeed_check_wal_sync_method(int *newval, void **extra,
										   GucSource source);
extern const char *walspeed_show_wal_sync_method(void);

/* commit/stream/receiver.c */
extern void walspeed_receiver_wrote(int fd, const char *wal, Size size, XLogRecPtr at,
									TimeLineID tli);
extern XLogRecPtr walspeed_receiver_flush(XLogRecPtr reached);
extern int	walspeed_receiver_wait(pgsocket socket, long timeout_ms);
extern void walspeed_receiver_closing(void);
extern void walspeed_receiver_stopping(void);

/* commit/stream/claims.c */
extern void walspeed_claims_checkpointing(bool is_logging);

/* commit/stream/sender.c */
extern void walspeed_sender_replied(const char *rest, Size size);
extern XLogRecPtr walspeed_sender_send(XLogRecPtr confirmed, XLogRecPtr flushed, TimeLineID tli);
extern bool walspeed_sender_has_more(void);
extern void walspeed_sender_reset(void);

/* commit/stream/unconfirmed.c */
extern void walspeed_receiver_starting(XLogRecPtr start, TimeLineID tli);
extern void walspeed_receiver_replying(StringInfo reply);
extern bool walspeed_receiver_message(unsigned char type, const char *bytes, Size size);

/* commit/stream/wakeup.c */
extern bool walspeed_sender_looks_again(void);

/* commit/stale/scrub.c */
extern XLogRecPtr walspeed_crash_recovery_stopped(XLogReaderState *reader, TimeLineID replay_tli);
extern void walspeed_scrub_after_checkpoint(void);
extern void walspeed_scrub(XLogRecPtr last_record, XLogRecPtr end,
						   TimeLineID tli, bool crashed);

/* commit/segments/recycle.c */
extern bool walspeed_segment_prepare_recycling(const char *path);

/* commit/segments/segment.c */
extern void walspeed_segment_installing(XLogSegNo segno);
extern void walspeed_segment_installed(void);
extern void walspeed_segment_opened(XLogSegNo segno);
extern void walspeed_segment_timeline_ended(void);

/* commit/tail/tail.c */
extern bool walspeed_tail_is_fence(const char *name);
extern bool walspeed_tail_plan_recovery(void);
extern void walspeed_tail_review(List *history);
extern bool walspeed_tail_adopt(List *history);
extern bool walspeed_tail_admits_file(const char *name);
extern bool walspeed_tail_admits_primary(void);
extern bool walspeed_tail_admits_segment(XLogSegNo segno, TimeLineID tli, List *history);
extern void walspeed_tail_refuse_copy(void);
extern void walspeed_tail_await_promotion(void);
extern bool walspeed_tail_has_forked(XLogRecPtr end, TimeLineID *parent, TimeLineID *child);
extern void walspeed_tail_forked(void);
extern void walspeed_tail_settle(TimeLineID *parent, XLogRecPtr *parent_end);
extern bool walspeed_tail_allows_clean_stop(void);
extern XLogRecPtr walspeed_tail_received(XLogRecPtr flushed);

/* commit/worker.c */
extern void walspeed_worker_note_received(XLogRecPtr upto);

/* commit/xlog_access.c */
extern void walspeed_xlog_write_fork_point(XLogRecPtr at, XLogRecPtr prev);

/* replay/writes/data_sync.c */
extern bool walspeed_data_sync_begin(void);
extern void walspeed_data_sync_finish(void);

/* replay/progress.c */
extern long walspeed_progress_awaiting_checkpoint(void);

/* replay/reads/depth.c */
extern int	walspeed_io_workers(void);

/* replay/writes/stale_files.c */
extern void walspeed_files_removed(void);
extern void walspeed_close_stale_files(void);

/* replay/archive/fetch.c */
extern bool walspeed_fetch_take(const char *name, const char *path);
extern void walspeed_fetch_restored(const char *name, const char *restart_name);

/* replay/archive/fetch_doubt.c */
extern bool walspeed_fetch_retry(const char *name, const char *path, int status);
extern bool walspeed_fetch_must_ask_again(void);

/* replay/redo/pages.c */
extern Buffer walspeed_redo_find(const RelFileLocator *file, ForkNumber fork,
								 BlockNumber block, ReadBufferMode mode);
extern void walspeed_redo_missed(struct SMgrRelationData *file, ForkNumber fork,
								 BlockNumber block, ReadBufferMode mode);
extern void walspeed_redo_wrote_victim(void);
extern void walspeed_redo_loaded(const RelFileLocator *file, ForkNumber fork,
								 BlockNumber block, Buffer buffer);

/* replay/replay.c */
extern void walspeed_replay_begin(XLogRecPtr lsn);
extern void walspeed_replay_end(bool reached_target);
extern bool walspeed_min_recovery_point_may_be_set(void);

/* replay/records/wal_file.c */
extern ssize_t walspeed_wal_file_pread(int fd, char *dst, XLogRecPtr page,
									   TimeLineID tli, XLogRecPtr received);
extern void walspeed_wal_file_forget(void);

/* replay/records/window.c */
extern int	walspeed_window_buffer_size(int setting);
extern XLogRecord *walspeed_window_next(XLogReaderState *reader, char **errmsg);
extern bool walspeed_window_may_open_segment(const XLogReaderState *reader);
extern void walspeed_window_reset(XLogReaderState *reader);
extern void walspeed_window_report(void);

/* replay/restart/analysis.c */
extern bool walspeed_analyse(XLogReaderState *record);

/* replay/restart/rebuild.c: this process is applying a chain to a private page. */
extern bool walspeed_rebuilding;
extern Buffer walspeed_rebuild_buffer(const RelFileLocator *file, ForkNumber fork,
									  BlockNumber block, ReadBufferMode mode);
extern Buffer walspeed_rebuild_map_buffer(const RelFileLocator *file, BlockNumber block);
extern void walspeed_rebuild_free_space(const RelFileLocator *file, BlockNumber block);

/* replay/restart/pending.c */
extern bool walspeed_pending_read(BufferDesc *buffer, SMgrRelation file);
extern bool walspeed_free_space_has_no_page(const RelFileLocator *locator, BlockNumber block);
extern void walspeed_pending_drop_tails(SMgrRelation file, const ForkNumber *forks, int nforks,
										const BlockNumber *firsts);
extern void walspeed_pending_drop_relations(SMgrRelation *files, int count);
extern void walspeed_pending_drop_database(Oid database);
extern void walspeed_pending_flush_relation(Relation relation);

/* replay/restart/catch_up.c */
extern void walspeed_catch_up_before_requests(void);
extern void walspeed_catch_up_before_checkpoint(void);

/* replay/writes/checkpointer_access.c */
extern void walspeed_checkpointer_wrote_page(int flags);

/* replay/restart/opening.c */
extern bool walspeed_open_early(TimeLineID tli);
extern void walspeed_opened(void);

/* pool/lookup.c */
extern void walspeed_buffer_mapped(const BufferTag *tag);
extern void walspeed_buffer_unmapped(const BufferTag *tag);
extern bool walspeed_drop_relations(SMgrRelation *rels, int nrels);
extern bool walspeed_drop_tails(SMgrRelation rel, const ForkNumber *forks, int nforks,
								const BlockNumber *firsts);
extern bool walspeed_flush_relation(Relation relation);

/* skip/skip.c */
extern void walspeed_skip_begin(void);
extern bool walspeed_skip_commit(void);

#endif							/* WALSPEED_SEAMS_H */
