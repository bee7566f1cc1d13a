/*-------------------------------------------------------------------------
 *
 * flush.h
 *	  Writes the dirty buffers of a range of blocks, neighbours together.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_FLUSH_H
#define WALSPEED_FLUSH_H

#include "storage/smgr.h"

/*
 * On return, the kernel has every change that was made before the call to blocks
 * first to end - 1. The caller must hold no buffer lock.
 */
extern void walspeed_flush_blocks(SMgrRelation smgr, ForkNumber fork, BlockNumber first, BlockNumber end);

#endif							/* WALSPEED_FLUSH_H */
