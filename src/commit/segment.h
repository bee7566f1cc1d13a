/*-------------------------------------------------------------------------
 *
 * segment.h
 *	  Opening segment files, while others may be creating them.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_SEGMENT_H
#define WALSPEED_SEGMENT_H

#include "access/xlogdefs.h"

/* For engines. */
extern int	walspeed_segment_open(XLogSegNo segno, TimeLineID tli, int flags);

/* For the worker, which holds the lock while it adds or removes a segment. */
extern void walspeed_segment_lock(void);
extern void walspeed_segment_unlock(void);
extern bool walspeed_segment_exists(XLogSegNo segno, TimeLineID tli);
extern void walspeed_segment_set_ready(XLogSegNo segno);
extern bool walspeed_segment_remove_unused(XLogSegNo segno, TimeLineID tli);

extern Size walspeed_segment_shmem_size(void);
extern void walspeed_segment_shmem_init(void);

#endif							/* WALSPEED_SEGMENT_H */
