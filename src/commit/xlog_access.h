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

/* The end of the last record reserved. */
extern XLogRecPtr walspeed_xlog_insert_end(void);

/* The end of durable WAL. */
extern XLogRecPtr walspeed_xlog_flushed(void);

/*
 * Returns a position below which all insertions have finished: "upto" or later,
 * unless that is past the end of WAL. The caller must hold nothing that an
 * inserter may wait for.
 */
extern XLogRecPtr walspeed_xlog_wait_insertions(XLogRecPtr upto);

/* The buffered byte at "ptr", and how many follow it before the buffers wrap. */
extern char *walspeed_xlog_buffer(XLogRecPtr ptr, Size *contiguous);

/*
 * "upto" must end a record or a page, because WAL senders cut messages there.
 * Neither position ever goes back. The caller may hold a spinlock.
 */
extern void walspeed_xlog_publish(XLogRecPtr upto);

/* For an engine that replaces the buffers. The last two need an insertion lock. */
extern void walspeed_xlog_forget_buffers(void);
extern void walspeed_xlog_advertise(XLogRecPtr progress);
extern void walspeed_xlog_stamp_page(char *page, XLogRecPtr address);

extern void walspeed_xlog_finish_segment(XLogSegNo segno, TimeLineID tli);
extern void walspeed_xlog_prepare_buffers(void);
extern void walspeed_xlog_close_stock_file(void);
extern bool walspeed_xlog_install_segment(XLogSegNo segno, TimeLineID tli, char *tmppath);
extern XLogRecPtr walspeed_xlog_pad(uint32 block_size, uint32 max_bytes, XLogRecPtr limit,
									uint32 *padded);

#endif							/* WALSPEED_XLOG_ACCESS_H */
