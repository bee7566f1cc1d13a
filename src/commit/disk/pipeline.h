/*-------------------------------------------------------------------------
 *
 * pipeline.h
 *	  Takes a process's WAL to the disk. WalspeedEngine has the contracts.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_PIPELINE_H
#define WALSPEED_PIPELINE_H

#include "access/xlogdefs.h"
#include "walspeed/commit/tuning/tuning_policy.h"

extern void walspeed_pipeline_flush(XLogRecPtr upto, XLogRecPtr ready);
extern bool walspeed_pipeline_write(XLogRecPtr upto, XLogRecPtr ready);
extern void walspeed_pipeline_background(void);
extern WalspeedPlan walspeed_pipeline_open_choices(void);
extern const char *walspeed_pipeline_refuse_overlap(void);

#endif							/* WALSPEED_PIPELINE_H */
