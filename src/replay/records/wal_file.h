/*-------------------------------------------------------------------------
 *
 * wal_file.h
 *	  Reads the open WAL segment in large pieces.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_WAL_FILE_H
#define WALSPEED_REPLAY_WAL_FILE_H

#include "access/xlogdefs.h"

typedef struct WalspeedWalFile
{
	int			fd;
	TimeLineID	tli;
	XLogSegNo	segno;
	XLogRecPtr	limit;			/* the file's WAL before this will not change */
} WalspeedWalFile;

/*
 * The startup process's: the file that it last read. PostgreSQL owns the
 * descriptor, which is good only just after a read.
 */
extern WalspeedWalFile walspeed_wal_file;

extern bool walspeed_wal_file_read(const WalspeedWalFile *file, XLogRecPtr page, char *dst);

#endif							/* WALSPEED_REPLAY_WAL_FILE_H */
