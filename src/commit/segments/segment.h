/*-------------------------------------------------------------------------
 *
 * segment.h
 *	  Opening segment files, while others may be creating them.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_SEGMENT_H
#define WALSPEED_SEGMENT_H

#include <unistd.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "walspeed/core/shmem.h"

extern const WalspeedShmem walspeed_segment_shmem;

/*
 * A blank segment is all zeros but for this one field of its first page. That
 * is no valid header, but pg_waldump takes the segment size from whichever file
 * it finds first, and gives up if it is zero.
 */
static inline void
walspeed_segment_mark_blank(char *first_page, bool marked)
{
	((XLogLongPageHeader) first_page)->xlp_seg_size = marked ? wal_segment_size : 0;
}

/* Crash recovery removes files of this name. */
static inline void
walspeed_segment_temporary_path(char *path)
{
	snprintf(path, MAXPGPATH, XLOGDIR "/xlogtemp.%d", (int) getpid());
}

/* For engines. A segment that is pinned, or lies before one, is not removed as unused. */
extern void walspeed_segment_pin(XLogSegNo segno);
extern int	walspeed_segment_open(XLogSegNo segno, TimeLineID tli, int flags);

/*
 * For the worker, which holds the lock while it adds a segment. The last
 * function takes it itself.
 */
extern void walspeed_segment_lock(void);
extern void walspeed_segment_unlock(void);
extern bool walspeed_segment_exists(XLogSegNo segno, TimeLineID tli);
extern bool walspeed_segment_remove_unused(XLogSegNo segno, TimeLineID tli);

#endif							/* WALSPEED_SEGMENT_H */
