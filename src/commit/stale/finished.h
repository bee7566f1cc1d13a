/*-------------------------------------------------------------------------
 *
 * finished.h
 *	  The archive status of segments that lie past the end of WAL.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_FINISHED_H
#define WALSPEED_FINISHED_H

#include "walspeed/commit/stale/survey.h"

/* The end of the last such segment that surely was finished, or zero. */
extern XLogRecPtr walspeed_finished_upto(const WalspeedSurvey *survey);

/*
 * New WAL is about to go to those segments, so none of them is finished any more.
 * Durably removes their status. Returns NULL, or a message that says what failed.
 */
extern char *walspeed_finished_withdraw(const WalspeedWalEnd *wal);

#endif							/* WALSPEED_FINISHED_H */
