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

/* May say no of a good file. Uses no shared memory. */
extern bool walspeed_segment_is_whole(int fd, XLogSegNo segno, uint64 system_identifier);

#endif							/* WALSPEED_FETCH_CHECK_H */
