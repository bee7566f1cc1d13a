/*-------------------------------------------------------------------------
 *
 * segment_file.h
 *	  Plain reads and writes of segment files during startup.
 *
 * Every failure is FATAL. In particular a read error is never taken for the end
 * of WAL, as recovery takes it: real commits may lie behind the bad block.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_SEGMENT_FILE_H
#define WALSPEED_SEGMENT_FILE_H

#include "access/xlogdefs.h"

typedef struct WalspeedSegmentFile
{
	int			fd;
	bool		written;
	char		path[MAXPGPATH];
} WalspeedSegmentFile;

/* Opens the segment that holds "position". Returns false if it does not exist. */
extern bool walspeed_segment_file_open(WalspeedSegmentFile *file, const char *directory,
									   TimeLineID tli, XLogRecPtr position, int flags);

/* What lies past the end of a short file reads as zeros. */
extern void walspeed_segment_file_read(WalspeedSegmentFile *file, char *dst,
									   XLogRecPtr position, Size size);
extern void walspeed_segment_file_write(WalspeedSegmentFile *file, const char *src,
										XLogRecPtr position, Size size);
extern void walspeed_segment_file_close(WalspeedSegmentFile *file, bool flush);

#endif							/* WALSPEED_SEGMENT_FILE_H */
