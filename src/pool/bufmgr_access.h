/*-------------------------------------------------------------------------
 *
 * bufmgr_access.h
 *	  What look-ups may do with the functions that are private to bufmgr.c.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_SKIP_BUFMGR_ACCESS_H
#define WALSPEED_SKIP_BUFMGR_ACCESS_H

#include "storage/buf_internals.h"

/* The number of look-ups that PostgreSQL takes to be as dear as a scan of the pool. */
extern uint64 walspeed_bufmgr_scan_cost(void);

/* Discards the buffers of blocks first to end - 1. */
extern void walspeed_bufmgr_drop_range(SMgrRelation smgr, ForkNumber fork,
									   BlockNumber first, BlockNumber end);

/* Returns the block's buffer if it has one that is dirty. The caller must not have it pinned. */
extern BufferDesc *walspeed_bufmgr_pin_if_dirty(SMgrRelation smgr, ForkNumber fork, BlockNumber block);

#endif							/* WALSPEED_SKIP_BUFMGR_ACCESS_H */
