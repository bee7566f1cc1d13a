/*-------------------------------------------------------------------------
 *
 * bufmgr_access.h
 *	  What look-ups may do with the functions that are private to bufmgr.c.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_SKIP_BUFMGR_ACCESS_H
#define WALSPEED_SKIP_BUFMGR_ACCESS_H

#include "storage/smgr.h"

/* The number of look-ups that PostgreSQL takes to be as dear as a scan of the pool. */
extern uint64 walspeed_bufmgr_scan_cost(void);

/* Each acts on the shared buffers of blocks first to end - 1, if any. */
extern void walspeed_bufmgr_drop_range(SMgrRelation smgr, ForkNumber fork,
									   BlockNumber first, BlockNumber end);
extern void walspeed_bufmgr_flush_range(SMgrRelation smgr, ForkNumber fork,
										BlockNumber first, BlockNumber end);

#endif							/* WALSPEED_SKIP_BUFMGR_ACCESS_H */
