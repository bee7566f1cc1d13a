/*-------------------------------------------------------------------------
 *
 * slots.h
 *	  The positions that replication slots have saved.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_SLOTS_H
#define WALSPEED_SLOTS_H

#include "walspeed/commit/stale/survey.h"

/*
 * The furthest position, within the stale records, that a slot's client had
 * received, or zero. Gives that slot's name.
 */
extern XLogRecPtr walspeed_slots_received_upto(const WalspeedSurvey *survey, NameData *name);

#endif							/* WALSPEED_SLOTS_H */
