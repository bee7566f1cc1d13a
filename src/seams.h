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
#include "utils/guc.h"

/* Clear of enum WalSyncMethod, whose header is left alone. */
#define WAL_SYNC_METHOD_OPEN_DIRECT 100

/* walspeed.c */
extern void walspeed_init(void);
extern Size walspeed_shmem_size(void);
extern void walspeed_shmem_init(void);
extern void walspeed_startup(const ControlFileData *control);

/* core/worker.c */
pg_noreturn extern void walspeed_worker_main(Datum arg);

/* commit/engine.c */
extern void walspeed_arm(TimeLineID tli);
extern void walspeed_disarm(void);
extern bool walspeed_armed(void);
extern char *walspeed_insert_ptr(XLogRecPtr ptr);
extern void walspeed_flush(XLogRecPtr upto);
extern void walspeed_write(XLogRecPtr upto);
extern bool walspeed_background(XLogRecPtr upto);
extern void walspeed_pages_filled(XLogRecPtr start, XLogRecPtr end);
extern bool walspeed_read(XLogReaderState *reader, char *dst, XLogRecPtr from,
						  Size count, TimeLineID tli);
extern void walspeed_sync_files(void);
extern void walspeed_idle(void);

/* commit/choice.c */
extern bool walspeed_check_wal_sync_method(int *newval, void **extra,
										   GucSource source);
extern const char *walspeed_show_wal_sync_method(void);

/* commit/ring/attach.c */
extern void walspeed_ring_detach(void);

/* commit/ring/receiver.c */
extern void walspeed_receiver_wrote(int fd, const char *wal, Size size, XLogRecPtr at,
									TimeLineID tli);
extern bool walspeed_receiver_flush(void);
extern void walspeed_receiver_closing(void);
extern void walspeed_receiver_stopping(void);

/* commit/scrub.c */
extern void walspeed_scrub(XLogRecPtr last_record, XLogRecPtr end,
						   TimeLineID tli, bool crashed);

/* commit/segment.c */
extern void walspeed_segment_await_install(void);
extern void walspeed_segment_timeline_ended(void);

#endif							/* WALSPEED_SEAMS_H */
