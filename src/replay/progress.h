/*-------------------------------------------------------------------------
 *
 * progress.h
 *	  Logs how far recovery has come.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_PROGRESS_H
#define WALSPEED_REPLAY_PROGRESS_H

#include "access/xlogdefs.h"

extern void walspeed_progress_begin(XLogRecPtr lsn);
extern void walspeed_progress_tick(int64 now_ns, XLogRecPtr lsn);
extern void walspeed_progress_finishing(void);
extern void walspeed_progress_end(void);

#endif							/* WALSPEED_REPLAY_PROGRESS_H */
