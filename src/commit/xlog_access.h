/*-------------------------------------------------------------------------
 *
 * xlog_access.h
 *	  What engines may do with the state that is private to xlog.c.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_XLOG_ACCESS_H
#define WALSPEED_XLOG_ACCESS_H

#include "access/xlogdefs.h"

/* The end of the last record reserved, which may not be copied in yet. */
extern XLogRecPtr walspeed_xlog_insert_end(void);

/*
 * The published position: WAL before it is durable. It takes no lock, and may
 * have advanced by the time that the caller looks.
 */
extern XLogRecPtr walspeed_xlog_flushed(void);

/* minRecoveryPoint. This may wait for a sync of pg_control. */
extern XLogRecPtr walspeed_xlog_min_recovery_point(void);

/*
 * Returns a position below which all insertions have finished: "upto" or later,
 * unless that is past the end of WAL. The caller must hold nothing that an
 * inserter may wait for.
 */
extern XLogRecPtr walspeed_xlog_wait_insertions(XLogRecPtr upto);

/*
 * The buffered byte at "ptr", and how many follow it before the buffers wrap.
 * The caller must be the one who is to publish that WAL: PostgreSQL reuses the
 * buffer as soon as it is published.
 */
extern char *walspeed_xlog_buffer(XLogRecPtr ptr, Size *contiguous);

/*
 * Announces that all WAL before "upto" is durable. From this moment commits
 * are acknowledged and data pages written on the strength of it.
 *
 * "upto" must end a record or a page, because WAL senders cut messages there.
 * The position never goes back, so callers may race. They may hold a spinlock.
 */
extern void walspeed_xlog_publish(XLogRecPtr upto);

/*
 * For an engine that replaces the buffers. It calls the first as it is armed.
 * The others need an insertion lock: one tells flushers how far the caller's
 * record is in place, and one writes a page's header.
 */
extern void walspeed_xlog_forget_buffers(void);
extern void walspeed_xlog_advertise(XLogRecPtr progress);
extern void walspeed_xlog_stamp_page(char *page, XLogRecPtr address);

/*
 * Does what XLogWrite() does at the end of a segment. Rule 2 in engine.h says
 * when to call it. It takes WALWriteLock, which the caller must not hold.
 */
extern void walspeed_xlog_finish_segment(XLogSegNo segno, TimeLineID tli);

/* xlog_access.c describes these. */
extern void walspeed_xlog_prepare_buffers(void);
extern void walspeed_xlog_close_stock_file(void);
extern bool walspeed_xlog_install_segment(XLogSegNo segno, TimeLineID tli, char *tmppath);
extern XLogRecPtr walspeed_xlog_pad(uint32 block_size, uint32 max_bytes, XLogRecPtr limit,
									uint32 *padded);
extern XLogRecPtr walspeed_xlog_want_fork_point(XLogRecPtr from, XLogRecPtr limit);
extern void walspeed_xlog_forget_fork_point(void);
extern void walspeed_xlog_copy_segment(TimeLineID from, TimeLineID to, XLogRecPtr upto);

#endif							/* WALSPEED_XLOG_ACCESS_H */
