/*-------------------------------------------------------------------------
 *
 * rivals.h
 *	  What another server's promotion means for a tail.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RIVALS_H
#define WALSPEED_RIVALS_H

#include "nodes/pg_list.h"
#include "walspeed/commit/tail/tail_file.h"

/* Both are for the startup process, and a failure of I/O is FATAL. */

/*
 * Does our file of the tail's segment on the later timeline "tli" have all of
 * the tail that it will ever have? "history" lists recovery's timelines.
 */
extern bool walspeed_rival_has_arrived(const WalspeedTail *tail, TimeLineID tli, List *history);

/* Does the archive have a history file for this timeline that is not ours? */
extern bool walspeed_rival_has_taken(TimeLineID tli);

#endif							/* WALSPEED_RIVALS_H */
