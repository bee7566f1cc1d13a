/*-------------------------------------------------------------------------
 *
 * segment_file.h
 *	  Plain reads and writes of segment files while no WAL is being written.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_SEGMENT_FILE_H
#define WALSPEED_SEGMENT_FILE_H

#include "walspeed/commit/stale/stale_page.h"

typedef struct WalspeedSegmentFile
{
	int			fd;
	uint32		size;
	char		path[MAXPGPATH];
} WalspeedSegmentFile;

/* The name of the segment that holds "position". "name" has room for MAXFNAMELEN. */
extern char *walspeed_segment_file_name(char *name, const WalspeedWalEnd *wal, XLogRecPtr position);

/* The rest return false, with errno set, on failure. */
extern bool walspeed_segment_file_open(WalspeedSegmentFile *file, const char *directory,
									   const WalspeedWalEnd *wal, XLogRecPtr position, int flags);

/* What lies past the end of a short file reads as zeros. */
extern bool walspeed_segment_file_read(const WalspeedSegmentFile *file, char *dst,
									   XLogRecPtr position, Size size);
extern bool walspeed_segment_file_write(const WalspeedSegmentFile *file, const char *src,
										XLogRecPtr position, Size size);

/* Opens a segment of pg_wal, reads the page at "address", and closes it. */
extern bool walspeed_segment_file_page(const WalspeedWalEnd *wal, XLogRecPtr address, char *dst);

#endif							/* WALSPEED_SEGMENT_FILE_H */
