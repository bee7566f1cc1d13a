/*-------------------------------------------------------------------------
 *
 * fetch_check.h
 *	  Whether a file holds a finished WAL segment.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_FETCH_CHECK_H
#define WALSPEED_FETCH_CHECK_H

#include "access/xlogdefs.h"

/*
 * A supervisor calls this, so it uses no shared memory. The file must have
 * the size of a segment. It may say no of a good file, which only costs
 * another call of restore_command.
 */
extern bool walspeed_segment_is_whole(int fd, XLogSegNo segno, uint64 system_identifier);

#endif							/* WALSPEED_FETCH_CHECK_H */
