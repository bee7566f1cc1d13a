/*-------------------------------------------------------------------------
 *
 * decoder.h
 *	  What the startup process and the decoder share.
 *
 * The startup process grants the decoder a stretch of the segment that it has
 * open, right after a record that it has read itself. The decoder reads on with
 * a reader of its own, whose decode buffer is shared, until anything unusual
 * happens. The stock reader then continues after the last record that was
 * taken, so that it is the one to meet whatever stopped the decoder.
 *
 * There is one grant at a time. Grants are numbered from 1, and the state of
 * the latest follows from three counters:
 *
 *	open		finished < granted, and revoked < granted
 *	revoked		finished < granted, and revoked = granted
 *	finished	finished = granted
 *
 * The startup process revokes a grant when it is tired of waiting, or when redo
 * ends, and does not wait for the decoder to notice. It makes the next grant
 * only when the last is finished, and skips the records that it did not take.
 *
 * Records are numbered across grants. Those before "produced" may be read, and
 * the space of those before "released" may be reused. No lock is needed, since
 * each counter has one writer.
 *
 * A decoder may exit at any time, and the postmaster then starts another. The
 * new one touches nothing but "started" until it is adopted, since its
 * predecessor's records may still be in use.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_DECODER_H
#define WALSPEED_REPLAY_DECODER_H

#include <sys/types.h>

#include "access/rmgr.h"
#include "access/xlogreader.h"
#include "catalog/pg_control.h"
#include "port/atomics.h"
#include "walspeed/core/shmem.h"

#define WALSPEED_DECODER_BUFFER_SIZE (4 * 1024 * 1024)
#define WALSPEED_DECODER_RECORDS 16384

/* Which file to read, and the state that the stock reader was in. */
typedef struct WalspeedGrant
{
	TimeLineID	file_tli;
	XLogSegNo	segno;
	dev_t		device;			/* to tell that the name still leads to our
								 * file */
	ino_t		inode;
	uint64		system_identifier;
	TimeLineID	page_tli;		/* a page of another ends the grant */
	XLogRecPtr	previous;		/* the start of the last record read */
	XLogRecPtr	next;			/* and its end */
	XLogRecPtr	limit;			/* WAL from here on may still change */
} WalspeedGrant;

typedef struct WalspeedDecoder
{
	/* Written by the startup process. */
	pg_atomic_uint32 adopted;	/* the decoder that the rest is set up for */
	WalspeedGrant grant;
	pg_atomic_uint32 granted;	/* the number of that grant */
	pg_atomic_uint32 revoked;	/* the last grant given up */
	pg_atomic_uint64 released;	/* records whose space may be reused */
	pg_atomic_uint32 starving;	/* a futex; the decoder clears it */

	/* Written by the decoder. */
	pg_atomic_uint64 produced pg_attribute_aligned(PG_CACHE_LINE_SIZE);
	pg_atomic_uint32 finished;	/* the last grant done; written after produced */
	pg_atomic_uint32 started;	/* decoders so far */
	uint64		next_first;		/* the first record of the grant after it */
	pg_atomic_uint64 wake_at;	/* it sleeps until so many are released */

	/* Record N is at buffer + offsets[N % WALSPEED_DECODER_RECORDS]. */
	uint32		offsets[WALSPEED_DECODER_RECORDS] pg_attribute_aligned(PG_CACHE_LINE_SIZE);
	char		buffer[WALSPEED_DECODER_BUFFER_SIZE];
} WalspeedDecoder;

extern WalspeedDecoder *walspeed_decoder;

extern const WalspeedShmem walspeed_decoder_shmem;

extern void walspeed_decoder_reset(void);
extern void walspeed_decoder_begin(void);
extern long walspeed_decoder_work(void);

/*
 * The WAL after such a record may be in another timeline's file. Only
 * PostgreSQL can tell, by applying it, so nothing reads past it until then.
 */
static inline bool
walspeed_may_switch_timeline(const DecodedXLogRecord *record)
{
	uint8		info = record->header.xl_info & ~XLR_INFO_MASK;

	return unlikely(record->header.xl_rmid == RM_XLOG_ID) &&
		(info == XLOG_CHECKPOINT_SHUTDOWN || info == XLOG_END_OF_RECOVERY);
}

#endif							/* WALSPEED_REPLAY_DECODER_H */
