/*-------------------------------------------------------------------------
 *
 * archive.c
 *	  Gives the archiver the segments that it was never told of.
 *
 * A segment gets its .ready file after its last write, and that file is not
 * synced. A crash can leave a segment without one, as can a WAL receiver that
 * exits. Recovery can even complete a segment, by stepping over a broken record.
 * PostgreSQL notices only when it wants to remove the segment, and until then no
 * restore gets past it.
 *
 * So recovery marks a segment that has no status once valid WAL has been read
 * beyond it: that proves it complete, and nothing will write to it again. Only
 * files of this server's history are marked, and PostgreSQL would have archived
 * each of those segments in the end.
 *
 * No failure here stops recovery. All this runs in the startup process.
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
#include "common/file_utils.h"
#include "replication/walreceiver.h"
#include "storage/fd.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/xlog_access.h"
#include "walspeed/core/faults.h"
#include "walspeed/os/file.h"
#include "walspeed/seams.h"

#define NEVER PG_UINT64_MAX

/* The end of the first segment that redo has not seen to. */
static XLogRecPtr next_boundary = NEVER;

/* The last record that was read ends there, or is a switch that skips to there. */
static bool at_boundary;

/* The last switch record. Its checksum is its last field. */
static XLogRecPtr switch_end;
static pg_crc32c switch_crc;

/* The files that were marked, and are not yet in the log. */
static int	marked;
static char first_marked[MAXFNAMELEN];

static bool
is_wanted(void)
{
	return XLogArchivingActive() && !WALSPEED_FAULT(NO_ARCHIVE_REPAIR);
}

static void
mark(const char *name)
{
	XLogArchiveNotify(name);
	if (marked++ == 0)
		strlcpy(first_marked, name, sizeof(first_marked));
}

static void
log_marked(void)
{
	if (marked > 0)
		ereport(LOG,
				errmsg_plural("walspeed: marked %d WAL file with no archive status for archiving: \"%s\"",
							  "walspeed: marked %d WAL files with no archive status for archiving, from \"%s\" on",
							  marked, marked, first_marked));
	marked = 0;
}

/* Where a timeline begins within a segment, only its own file is complete. */
static TimeLineID
timeline_of(XLogSegNo segno, List *history)
{
	return tliOfPointInHistory((segno + 1) * wal_segment_size - 1, history);
}

/*
 * Does the file begin as that segment should? One that is short, blank or
 * recycled does not.
 */
static bool
holds_its_segment(int fd, XLogSegNo segno)
{
	XLogLongPageHeaderData header;
	struct stat status;

	return fstat(fd, &status) == 0 && status.st_size == wal_segment_size &&
		walspeed_read_all(fd, &header, sizeof(header), 0) &&
		header.std.xlp_magic == XLOG_PAGE_MAGIC &&
		header.std.xlp_pageaddr == segno * wal_segment_size &&
		header.xlp_sysid == GetSystemIdentifier();
}

/* Nothing is zeroed on trust: redo may have read another timeline's file. */
static bool
holds_the_switch(int fd)
{
	pg_crc32c	crc;

	return walspeed_read_all(fd, &crc, sizeof(crc), XLogSegmentOffset(switch_end, wal_segment_size) - sizeof(crc)) &&
		EQ_CRC32C(crc, switch_crc);
}

/*
 * Redo does not wait for the zeros that follow a switch, so they may never have
 * been written or received. Without them this copy of the segment would differ
 * from another server's, and an archive that has that one would refuse it.
 */
static bool
zero_after_switch(int fd)
{
	off_t		offset = XLogSegmentOffset(switch_end, wal_segment_size);

	return pg_pwrite_zeros(fd, wal_segment_size - offset, offset) >= 0 && pg_fsync(fd) == 0;
}

/* Sees to a segment that lies before the end of valid WAL. */
static void
repair_segment(XLogSegNo segno, TimeLineID tli, bool archiving)
{
	bool		switched = switch_end / wal_segment_size == segno && switch_end % wal_segment_size != 0;
	char		name[MAXFNAMELEN];
	char		path[MAXPGPATH];
	int			fd;

	XLogFileName(name, tli, segno, wal_segment_size);
	if (!(archiving || switched) || XLogArchiveIsReadyOrDone(name))
		return;

	/* A restartpoint removes a segment first, and then its status. */
	XLogFilePath(path, tli, segno, wal_segment_size);
	fd = OpenTransientFile(path, switched ? O_RDWR : O_RDONLY);
	if (fd < 0)
	{
		if (errno != ENOENT)
			ereport(LOG, errcode_for_file_access(), errmsg("could not open file \"%s\": %m", path));
		return;
	}

	if (holds_its_segment(fd, segno) && (!switched || holds_the_switch(fd)))
	{
		if (switched && !zero_after_switch(fd))
			ereport(LOG, errcode_for_file_access(), errmsg("could not write to file \"%s\": %m", path));
		if (archiving)
			mark(name);
	}
	CloseTransientFile(fd);
}

/* No restore finds a timeline without this file, and PostgreSQL marks it only once. */
static void
repair_history_file(TimeLineID tli)
{
	char		name[MAXFNAMELEN];
	char		path[MAXPGPATH];

	TLHistoryFileName(name, tli);
	TLHistoryFilePath(path, tli);
	if (access(path, F_OK) == 0 && !XLogArchiveIsReadyOrDone(name))
		mark(name);
}

static int
compare_names(const ListCell *a, const ListCell *b)
{
	return strcmp(lfirst(a), lfirst(b));
}

static bool
is_segment_status(const char *name)
{
	return strspn(name, "0123456789ABCDEF") == XLOG_FNAME_LEN &&
		(strcmp(name + XLOG_FNAME_LEN, ".ready") == 0 || strcmp(name + XLOG_FNAME_LEN, ".done") == 0);
}

/* The sorted names of the segments that a directory has such files for. */
static List *
list_segments(const char *path, bool (*is_such) (const char *name))
{
	DIR		   *dir = AllocateDir(path);
	const struct dirent *entry;
	List	   *names = NIL;

	while ((entry = ReadDirExtended(dir, path, LOG)) != NULL)
		if (is_such(entry->d_name))
			names = lappend(names, pnstrdup(entry->d_name, XLOG_FNAME_LEN));
	FreeDir(dir);
	list_sort(names, compare_names);
	return names;
}

/* Moves a position in a sorted list up to a name, and returns whether that is there. */
static bool
seek(const List *names, int *position, const char *name)
{
	while (*position < list_length(names) && strcmp(list_nth(names, *position), name) < 0)
		(*position)++;
	return *position < list_length(names) && strcmp(list_nth(names, *position), name) == 0;
}

/*
 * Sees to every segment that ends by "end". A power cut can take the status of
 * one that is older than any checkpoint. Listings spare a start a look at each
 * of the thousands of files that a failing archive leaves.
 */
static void
repair_all(XLogRecPtr end, List *history)
{
	List	   *segments = list_segments(XLOGDIR, IsXLogFileName);
	List	   *statuses = list_segments(XLOGDIR "/archive_status", is_segment_status);
	int			position = 0;

	foreach_ptr(char, name, segments)
	{
		TimeLineID	tli;
		XLogSegNo	segno;

		if (seek(statuses, &position, name))
			continue;
		XLogFromFileName(name, &tli, &segno, wal_segment_size);
		if (segno < end / wal_segment_size && tli == timeline_of(segno, history))
			repair_segment(segno, tli, true);
	}
	list_free_deep(segments);
	list_free_deep(statuses);
}

/* Only with archive_mode = always does a server archive before recovery ends. */
static void
pass_boundary(List *history)
{
	XLogSegNo	segno = next_boundary / wal_segment_size - 1;
	TimeLineID	tli = timeline_of(segno, history);

	if (XLogArchivingAlways())
		repair_history_file(tli);
	repair_segment(segno, tli, XLogArchivingAlways());
	next_boundary += wal_segment_size;
	at_boundary = false;
}

/*
 * Called before the first record is replayed. Here and below, "history" is
 * recovery's list of timelines, and is not kept.
 */
void
walspeed_archive_begin_redo(XLogRecPtr redo, List *history)
{
	if (!is_wanted())
		return;
	next_boundary = walspeed_unit_end(redo, wal_segment_size);
	if (XLogArchivingAlways())
	{
		repair_history_file(tliOfPointInHistory(redo, history));
		repair_all(redo, history);
		log_marked();
	}
}

/*
 * Called for each record that recovery has read, once it has passed its
 * checks.
 */
void
walspeed_archive_record_read(XLogReaderState *reader, List *history)
{
	if (likely(reader->EndRecPtr < next_boundary))
		return;

	/* A receiver is done with a segment before it writes to the next. */
	while (next_boundary < reader->EndRecPtr)
		pass_boundary(history);

	at_boundary = next_boundary == reader->EndRecPtr;
	if (XLogRecGetRmid(reader) == RM_XLOG_ID && (XLogRecGetInfo(reader) & ~XLR_INFO_MASK) == XLOG_SWITCH)
	{
		XLogRecPtr	next_page = walspeed_unit_end(reader->ReadRecPtr, XLOG_BLCKSZ);

		switch_crc = reader->record->header.xl_crc;
		switch_end = reader->ReadRecPtr + SizeOfXLogRecord;
		if (switch_end > next_page)
			switch_end += next_page % wal_segment_size == 0 ? SizeOfXLogLongPHD : SizeOfXLogShortPHD;
	}
	walspeed_archive_catch_up(history);
}

/*
 * Sees to a segment that redo has just finished, since more WAL may be long in
 * coming. But a running receiver is about to, and would have it archived twice.
 */
void
walspeed_archive_catch_up(List *history)
{
	if (at_boundary && !WalRcvStreaming())
		pass_boundary(history);
	log_marked();
}

/*
 * Called when the end of WAL is settled, and nothing has been written after
 * it.
 */
void
walspeed_archive_end_recovery(List *history)
{
	if (!is_wanted())
		return;
	walspeed_archive_catch_up(history);
	repair_history_file(GetWALInsertionTimeLineIfSet());
	repair_all(walspeed_xlog_flushed(), history);
	log_marked();
}
