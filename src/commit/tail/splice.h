/*-------------------------------------------------------------------------
 *
 * splice.h
 *	  How a tail fits onto the WAL in pg_wal.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_SPLICE_H
#define WALSPEED_SPLICE_H

#include "access/xlogreader.h"
#include "walspeed/commit/stale/segment_file.h"
#include "walspeed/commit/tail/tail_file.h"

/* All of these are for the startup process, and a failure of I/O is FATAL. */

pg_noreturn extern void walspeed_splice_fail(const char *action, const WalspeedSegmentFile *file);

/* Opens that timeline's file of the tail's segment. Returns false if there is none. */
extern bool walspeed_splice_open(WalspeedSegmentFile *file, const WalspeedTail *tail, TimeLineID tli);

/* A reader of records whose "private_data" is "source". */
extern XLogReaderState *walspeed_splice_reader(XLogPageReadCB read_page, void *source, TimeLineID tli);

/* Does pg_wal hold the tail's own bytes, as far as the tail lies before "upto"? */
extern bool walspeed_splice_agrees(const WalspeedTail *tail, XLogRecPtr upto);

/* Makes that timeline's file of the tail's segment durable, if there is one. */
extern void walspeed_splice_sync(const WalspeedTail *tail, TimeLineID tli);

/*
 * Returns what adoption adds to WAL that ends at "start", in the tail's segment:
 * the whole records that follow. There may be none. Timeline "next_tli" begins
 * at the first fork point among them, or else at their end. "continues" is false
 * if they end at an invalid record, and not with the tail.
 */
extern WalspeedTail walspeed_splice_records(const WalspeedTail *tail, XLogRecPtr start, TimeLineID next_tli,
											bool *continues);

/*
 * Durably gives each timeline its part of an adopted tail, and the new one its
 * history file. This can be repeated, but it erases any WAL after the tail.
 */
extern void walspeed_splice_fork(const WalspeedTail *adopted);

#endif							/* WALSPEED_SPLICE_H */
