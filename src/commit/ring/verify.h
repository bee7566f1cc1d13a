/*-------------------------------------------------------------------------
 *
 * verify.h
 *	  Decides whether a ring may be drained, and how far it reaches.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RING_VERIFY_H
#define WALSPEED_RING_VERIFY_H

#include "catalog/pg_control.h"
#include "walspeed/commit/ring/file.h"

/* How far a ring's sound frames reach. */
typedef struct WalspeedRingExtent
{
	WalspeedRingCursor end;

	/* WAL from here to the end is a standby's tail, and not for pg_wal. */
	XLogRecPtr	confirmed;
} WalspeedRingExtent;

/*
 * The caller has locked the ring and read its header. This changes nothing.
 * Even on failure, the frames from header.drained to the extent's end are
 * sound and belong after what pg_wal holds; there may be none.
 */
extern bool walspeed_ring_verify(const WalspeedRingFile *ring, const ControlFileData *control,
								 WalspeedRingExtent *extent, WalspeedRingProblem *problem);

#endif							/* WALSPEED_RING_VERIFY_H */
