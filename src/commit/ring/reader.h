/*-------------------------------------------------------------------------
 *
 * reader.h
 *	  Reads WAL back out of a ring's frames.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RING_READER_H
#define WALSPEED_RING_READER_H

#include "walspeed/commit/ring/ring_format.h"

/* One at a time in a process: they share their buffers. */
typedef struct WalspeedRingReader
{
	int			fd;				/* may be open for direct I/O */
	const WalspeedRingHeader *header;
	uint64		limit;			/* nothing at or past this position is read */

	/* Zero at first. */
	uint64		buffered_from;
	uint64		buffered_upto;
	XLogRecPtr	confirmed;		/* the most that a gathered frame says is */
} WalspeedRingReader;

typedef enum WalspeedRingRead
{
	WALSPEED_RING_READ_OK,
	WALSPEED_RING_READ_NO_FRAME,
	WALSPEED_RING_READ_FAILED,	/* see errno */
} WalspeedRingRead;

/* The intact frame at a position, good until the next call. */
extern WalspeedRingRead walspeed_ring_read_frame(WalspeedRingReader *reader, uint64 position,
												 const WalspeedRingFrame **frame);

/*
 * Advances the cursor over as many frames as fit in a buffer, and returns
 * their WAL there, followed by zeros to the end of its last page. That is good
 * until the next call. The result says why it stopped; OK is a full buffer or
 * the limit.
 */
extern WalspeedRingRead walspeed_ring_gather(WalspeedRingReader *reader, WalspeedRingCursor *cursor,
											 const char **wal);

#endif							/* WALSPEED_RING_READER_H */
