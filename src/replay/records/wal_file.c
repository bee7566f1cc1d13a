/*-------------------------------------------------------------------------
 *
 * wal_file.c
 *	  Reads the open WAL segment in large pieces.
 *
 * PostgreSQL reads WAL one page at a time, with a system call for each. Here
 * the startup process and the decoder each keep one larger piece in their own
 * memory, and copy pages from it.
 *
 * A piece never reaches past the file's limit. The WAL receiver may still be
 * writing there, and a copy taken too early would later look like the end of
 * WAL.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "walspeed/core/settings.h"
#include "walspeed/replay/records/wal_file.h"
#include "walspeed/replay/state.h"
#include "walspeed/seams.h"

#define PIECE_SIZE (128 * 1024)

/* The kernel is asked for WAL this far ahead. */
#define HINT_SIZE (1024 * 1024)

WalspeedWalFile walspeed_wal_file;

static char piece[PIECE_SIZE] pg_attribute_aligned(XLOG_BLCKSZ);
static XLogRecPtr piece_start;
static XLogRecPtr piece_end;

/*
 * A process must call this whenever it opens a segment. Another file, or the
 * same one opened again, may hold other bytes at the same position.
 */
void
walspeed_wal_file_forget(void)
{
	piece_start = piece_end = InvalidXLogRecPtr;
}

/*
 * Copies the page, which must be in that file, to "dst". Returns false unless
 * the whole page is before the limit and can be read. It raises no error.
 */
bool
walspeed_wal_file_read(const WalspeedWalFile *file, XLogRecPtr page, char *dst)
{
	Assert(page % XLOG_BLCKSZ == 0);
	if (page + XLOG_BLCKSZ > file->limit)
		return false;
	if (page < piece_start || page >= piece_end)
	{
		off_t		offset = XLogSegmentOffset(page, wal_segment_size);
		Size		size = Min(PIECE_SIZE, TYPEALIGN_DOWN(XLOG_BLCKSZ, file->limit - page));
		ssize_t		got;

		if (offset % HINT_SIZE < PIECE_SIZE && page + HINT_SIZE < file->limit)
			(void) posix_fadvise(file->fd, offset + HINT_SIZE, HINT_SIZE, POSIX_FADV_WILLNEED);
		got = pg_pread(file->fd, piece, size, offset);
		piece_start = page;
		piece_end = page + TYPEALIGN_DOWN(XLOG_BLCKSZ, Max(got, 0));
		if (piece_end == page)
			return false;
	}
	memcpy(dst, piece + (page - piece_start), XLOG_BLCKSZ);
	return true;
}

/*
 * XLogPageRead() calls this in place of its pread() of one page, and gets the
 * same result and errno. "received" is the end of what has been streamed, or
 * invalid if the file is not being streamed.
 */
ssize_t
walspeed_wal_file_pread(int fd, char *dst, XLogRecPtr page, TimeLineID tli, XLogRecPtr received)
{
	WalspeedWalFile *file = &walspeed_wal_file;

	if (walspeed_replay_enabled)
	{
		file->fd = fd;
		file->tli = tli;
		XLByteToSeg(page, file->segno, wal_segment_size);
		XLogSegNoOffsetToRecPtr(file->segno + 1, 0, wal_segment_size, file->limit);
		if (received != InvalidXLogRecPtr)
			file->limit = Min(file->limit, received);
		if (walspeed_running_window && walspeed_wal_file_read(file, page, dst))
			return XLOG_BLCKSZ;
	}

	/* Any failure is thus the one that stock would have had. */
	return pg_pread(fd, dst, XLOG_BLCKSZ, XLogSegmentOffset(page, wal_segment_size));
}
