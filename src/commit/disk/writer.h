/*-------------------------------------------------------------------------
 *
 * writer.h
 *	  One durable write of buffered WAL to its segment.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_WRITER_H
#define WALSPEED_WRITER_H

#include "access/xlogdefs.h"
#include "walspeed/os/sync_method.h"

/* The most zeros that a write may put after its last page. */
#define WALSPEED_MAX_ZERO_BYTES (256 * 1024)

/* Within one segment. "from" and "upto" are on block boundaries. */
typedef struct WalspeedWrite
{
	TimeLineID	tli;
	XLogRecPtr	from;
	XLogRecPtr	wal_end;		/* WAL goes this far, zeros the rest of the
								 * way */
	XLogRecPtr	upto;
	WalspeedMethod method;
	uint32		block_size;
	bool		overlapped;		/* an earlier batch had not retired */
} WalspeedWrite;

/*
 * Returns once the write is durable, or PANICs. The caller is in a critical
 * section, and schedule.c has given it that range.
 */
extern void walspeed_writer_write(const WalspeedWrite *write);

/* Closes this process's segment if WAL has moved on from it. */
extern void walspeed_writer_close_finished(void);

#endif							/* WALSPEED_WRITER_H */
