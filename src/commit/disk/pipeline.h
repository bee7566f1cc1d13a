/*-------------------------------------------------------------------------
 *
 * pipeline.h
 *	  Batches of WAL on their way to the disk.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_PIPELINE_H
#define WALSPEED_PIPELINE_H

#include "access/xlogdefs.h"

/* WalspeedEngine has the contracts. */
extern Size walspeed_pipeline_shmem_size(void);
extern void walspeed_pipeline_shmem_init(void);
extern void walspeed_pipeline_arm(XLogRecPtr end, TimeLineID tli);
extern void walspeed_pipeline_flush(XLogRecPtr upto, XLogRecPtr ready);
extern bool walspeed_pipeline_write(XLogRecPtr upto, XLogRecPtr ready);

#endif							/* WALSPEED_PIPELINE_H */
