/*-------------------------------------------------------------------------
 *
 * extend.h
 *	  Extends files in runs.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_EXTEND_H
#define WALSPEED_REPLAY_EXTEND_H

#include "storage/smgr.h"

extern void walspeed_extend_ahead(SMgrRelation file, ForkNumber fork, BlockNumber block);

#endif							/* WALSPEED_REPLAY_EXTEND_H */
