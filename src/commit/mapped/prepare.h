/*-------------------------------------------------------------------------
 *
 * prepare.h
 *	  Makes segments fit to be stored into.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_PREPARE_H
#define WALSPEED_PREPARE_H

#include "access/xlogdefs.h"
#include "walspeed/core/shmem.h"

extern const WalspeedShmem walspeed_prepare_shmem;

/*
 * In the startup process. Prepares the rest of the segment in which WAL ends.
 * Returns false if there is no room.
 */
extern bool walspeed_prepare_arm(XLogRecPtr end, TimeLineID tli);

/*
 * Nothing may be stored at or past this position. It only grows. The caller
 * needs a barrier between this and its stores.
 */
extern XLogRecPtr walspeed_prepared_upto(void);

/*
 * For an inserter that has caught up with the worker, and has advertised its
 * progress. Returns once "position" is prepared, or PANICs.
 */
extern void walspeed_prepare_through(XLogRecPtr position);

/* The worker's job; see "work" in WalspeedEngine. */
extern long walspeed_prepare_step(void);

#endif							/* WALSPEED_PREPARE_H */
