/*-------------------------------------------------------------------------
 *
 * rivals.c
 *	  What another server's promotion means for a tail.
 *
 * That server may have adopted the same WAL, which then reaches us as the start
 * of its timeline. Or it may have given its timeline the number that our own,
 * interrupted promotion had chosen. This file finds out; tail.c acts on it.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "access/timeline.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogarchive.h"
#include "access/xlogreader.h"
#include "storage/fd.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/stream/fork_point.h"
#include "walspeed/commit/tail/rivals.h"
#include "walspeed/commit/tail/splice.h"
#include "walspeed/os/file.h"

typedef struct Scan
{
	WalspeedSegmentFile file;
	XLogRecPtr	segment_end;
	bool		left_segment;	/* a record goes on past it, so is no tail's */
} Scan;

static int
read_page(XLogReaderState *reader, XLogRecPtr page, int wanted, XLogRecPtr record, char *dst)
{
	Scan	   *scan = reader->private_data;

	scan->left_segment = page >= scan->segment_end;
	if (scan->left_segment)
		return -1;
	if (!walspeed_segment_file_read(&scan->file, dst, page, XLOG_BLCKSZ))
		walspeed_splice_fail("read", &scan->file);
	return XLOG_BLCKSZ;
}

/* Invalid if that timeline is the last, or is not there. */
static XLogRecPtr
timeline_end(TimeLineID tli, List *history)
{
	foreach_ptr(TimeLineHistoryEntry, entry, history)
		if (entry->tli == tli)
		return entry->end;
	return InvalidXLogRecPtr;
}

/* What was once a fork point still has its length. */
static bool
ends_promotion(const XLogRecord *record)
{
	return walspeed_is_xlog_record(record, XLOG_CHECKPOINT_SHUTDOWN) ||
		(walspeed_is_xlog_record(record, XLOG_END_OF_RECOVERY) && record->xl_tot_len != WALSPEED_FORK_POINT_LENGTH);
}

bool
walspeed_rival_has_arrived(const WalspeedTail *tail, TimeLineID tli, List *history)
{
	XLogRecPtr	fork = timeline_end(tail->tli, history);
	XLogRecPtr	upto = timeline_end(tli, history);
	Scan		scan = {.segment_end = walspeed_unit_end(tail->start, wal_segment_size)};
	XLogReaderState *reader;
	const XLogRecord *record;
	char	   *message;

	/* A timeline that adopts a tail forks in the tail's segment. */
	upto = upto == InvalidXLogRecPtr ? tail->end : Min(upto, tail->end);
	if (fork < walspeed_round_down(tail->start, wal_segment_size) || fork >= upto)
		return true;
	if (!walspeed_splice_open(&scan.file, tail, tli))
		return false;

	reader = walspeed_splice_reader(read_page, &scan, tli);
	XLogBeginRead(reader, fork);
	do
		record = XLogReadRecord(reader, &message);
	while (record != NULL && reader->EndRecPtr < upto && !ends_promotion(record));
	XLogReaderFree(reader);
	close(scan.file.fd);
	return record != NULL || scan.left_segment;
}

static char *
read_history(const char *path)
{
	int			fd = BasicOpenFile(path, O_RDONLY | PG_BINARY);
	struct stat st;
	char	   *text = NULL;

	if (fd < 0 || fstat(fd, &st) != 0 || !walspeed_read_all(fd, text = palloc0(st.st_size + 1), st.st_size, 0))
		ereport(FATAL,
				errcode_for_file_access(),
				errmsg("walspeed: could not read file \"%s\": %m", path));
	close(fd);
	return text;
}

/* Ours gives the time of the adoption, so no other server writes the same. */
bool
walspeed_rival_has_taken(TimeLineID tli)
{
	char		name[MAXFNAMELEN];
	char		ours[MAXPGPATH];
	char		archived[MAXPGPATH];
	bool		differs;

	TLHistoryFileName(name, tli);
	TLHistoryFilePath(ours, tli);
	if (!RestoreArchivedFile(archived, name, "RECOVERYHISTORY", 0, false))
		return false;
	differs = strcmp(read_history(ours), read_history(archived)) != 0;
	(void) unlink(archived);
	return differs;
}
