/*-------------------------------------------------------------------------
 *
 * slot.h
 *	  A record that is decoded and not yet applied.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_SLOT_H
#define WALSPEED_REPLAY_SLOT_H

#include "access/xlogreader.h"

/* Heap updates and most index records have no more pages than this. */
#define WALSPEED_SLOT_BUFFERS 2

typedef struct WalspeedSlot
{
	DecodedXLogRecord *record;
	TimeLineID	page_tli;		/* of the WAL page on which it ends */
	bool		from_decoder;	/* else it is in the stock reader's queue */

	/* Set by walspeed_reads_examine(). */
	uint8		blocks;			/* block references */
	uint8		hints;			/* reads started for it, of each kind */
	uint8		async_reads;
	uint64		brings;			/* bit N: it brings block N into the pool */
	Buffer		buffers[WALSPEED_SLOT_BUFFERS]; /* guesses; may be invalid */
} WalspeedSlot;

#endif							/* WALSPEED_REPLAY_SLOT_H */
