/*-------------------------------------------------------------------------
 *
 * tail_file.h
 *	  The file in which a standby keeps its tail.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_TAIL_FILE_H
#define WALSPEED_TAIL_FILE_H

#include "access/xlogdefs.h"
#include "catalog/pg_control.h"
#include "walspeed/commit/ring/problem.h"

#define WALSPEED_TAIL_FENCE_NAME "WAL-TAIL-NOT-SETTLED"
#define WALSPEED_TAIL_FENCE_DIR "pg_replslot/" WALSPEED_TAIL_FENCE_NAME

/* It lies within one segment, and ends before that does. */
typedef struct WalspeedTail
{
	TimeLineID	tli;
	XLogRecPtr	start;
	XLogRecPtr	end;
	char	   *wal;			/* palloc'd */

	/* The rest is zero unless it has been adopted. */
	bool		adopted;
	TimeLineID	next_tli;
	XLogRecPtr	fork;			/* where that timeline begins: from start to
								 * end */
} WalspeedTail;

/*
 * These run in the data directory. If the first two cannot find out, they say
 * yes, since a wrong "no" would lose commits or mix two histories.
 */
extern bool walspeed_tail_file_exists(void);
extern bool walspeed_tail_file_is_adopted(void);

/* Reads the tail, and checks that it belongs with this pg_control. */
extern bool walspeed_tail_file_read(WalspeedTail *tail, const ControlFileData *control,
									WalspeedRingProblem *problem);

/* Has pg_control moved on, so that the tail is of no more use? */
extern bool walspeed_tail_is_superseded(const WalspeedTail *tail, const ControlFileData *control);

/*
 * Both are atomic and durable. A tail that is not adopted gets a new fence,
 * and an adopted one goes into the fence that is there.
 */
extern bool walspeed_tail_file_write(const WalspeedTail *tail, uint64 system_identifier,
									 WalspeedRingProblem *problem);
extern bool walspeed_tail_file_remove(WalspeedRingProblem *problem);

#endif							/* WALSPEED_TAIL_FILE_H */
