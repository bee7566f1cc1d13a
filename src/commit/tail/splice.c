/*-------------------------------------------------------------------------
 *
 * splice.c
 *	  How a tail fits onto the WAL in pg_wal.
 *
 * This file compares, reads and writes the bytes. tail.c decides when.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "access/timeline.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "utils/timestamp.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/stream/fork_point.h"
#include "walspeed/commit/tail/splice.h"
#include "walspeed/commit/xlog_access.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/injection.h"
#include "walspeed/core/record_crc.h"
#include "walspeed/os/file.h"

/* pg_wal with the tail laid over it. */
typedef struct Joined
{
	const WalspeedTail *tail;
	bool		ran_out;		/* a record needed more than the tail has */
} Joined;

void
walspeed_splice_fail(const char *action, const WalspeedSegmentFile *file)
{
	ereport(FATAL,
			errcode_for_file_access(),
			errmsg("walspeed: could not %s file \"%s\": %m", action, file->path),
			errdetail("The tail of unconfirmed WAL has been kept."),
			errhint("Check the permissions, the free space and the health of that storage, then start the server again."));
}

bool
walspeed_splice_open(WalspeedSegmentFile *file, const WalspeedTail *tail, TimeLineID tli)
{
	WalspeedWalEnd wal = {GetSystemIdentifier(), wal_segment_size, tli};

	if (walspeed_segment_file_open(file, XLOGDIR, &wal, tail->start, O_RDWR))
		return true;
	if (errno != ENOENT)
		walspeed_splice_fail("open", file);
	return false;
}

static void
open_segment(WalspeedSegmentFile *file, const WalspeedTail *tail, TimeLineID tli)
{
	if (!walspeed_splice_open(file, tail, tli))
		walspeed_splice_fail("open", file);
}

static void
sync_and_close(const WalspeedSegmentFile *file)
{
	if (!walspeed_close_after(file->fd, fsync(file->fd) == 0))
		walspeed_splice_fail("fsync", file);
}

static void
read_segment(const WalspeedTail *tail, char *dst, XLogRecPtr from, XLogRecPtr upto)
{
	WalspeedSegmentFile file;

	open_segment(&file, tail, tail->tli);
	if (!walspeed_close_after(file.fd, walspeed_segment_file_read(&file, dst, from, upto - from)))
		walspeed_splice_fail("read", &file);
}

bool
walspeed_splice_agrees(const WalspeedTail *tail, XLogRecPtr upto)
{
	char	   *wal;
	bool		agrees;

	upto = Min(upto, tail->end);
	if (upto <= tail->start)
		return true;
	wal = palloc(upto - tail->start);
	read_segment(tail, wal, tail->start, upto);
	agrees = memcmp(wal, tail->wal, upto - tail->start) == 0;
	pfree(wal);
	return agrees;
}

void
walspeed_splice_sync(const WalspeedTail *tail, TimeLineID tli)
{
	WalspeedSegmentFile file;

	if (walspeed_splice_open(&file, tail, tli))
		sync_and_close(&file);
}

XLogReaderState *
walspeed_splice_reader(XLogPageReadCB read_page, void *source, TimeLineID tli)
{
	XLogReaderState *reader = XLogReaderAllocate(wal_segment_size, NULL, XL_ROUTINE(.page_read = read_page), source);

	if (reader == NULL)
		ereport(FATAL, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	else
		reader->seg.ws_tli = tli;	/* for its messages */
	return reader;
}

/* Reads a part of the tail's segment that ends by the tail's end. */
static void
read_joined(const WalspeedTail *tail, char *dst, XLogRecPtr from, XLogRecPtr upto)
{
	XLogRecPtr	seam = Min(Max(from, tail->start), upto);

	if (from < seam)
		read_segment(tail, dst, from, seam);
	if (seam < upto)
		memcpy(dst + (seam - from), tail->wal + (seam - tail->start), upto - seam);
}

static int
read_joined_page(XLogReaderState *reader, XLogRecPtr page, int wanted, XLogRecPtr record, char *dst)
{
	Joined	   *joined = reader->private_data;
	XLogRecPtr	upto = Min(page + XLOG_BLCKSZ, joined->tail->end);

	joined->ran_out = page + wanted > upto;
	if (joined->ran_out)
		return -1;
	read_joined(joined->tail, dst, page, upto);
	return upto - page;
}

/*
 * Every fork point becomes a change of timeline, and not just the first. Another
 * standby may have more of the old timeline than we knew to be confirmed, and
 * PostgreSQL can replay all of that before it turns to our file. It must then
 * still meet such a record before any WAL that the primary lost. To a server
 * that is on the new timeline already, the record means nothing.
 */
static void
turn_into_end_of_recovery(WalspeedTail *tail, XLogRecPtr at)
{
	XLogRecord *record = (XLogRecord *) (tail->wal + (at - tail->start));
	xl_end_of_recovery change;

	memset(&change, 0, sizeof(change));
	change.end_time = GetCurrentTimestamp();
	change.ThisTimeLineID = tail->next_tli;
	change.PrevTimeLineID = tail->tli;
	change.wal_level = GetActiveWalLevelOnStandby();
	memcpy((char *) record + WALSPEED_FORK_POINT_DATA, &change, sizeof(change));
	record->xl_info = XLOG_END_OF_RECOVERY;
	record->xl_crc = walspeed_record_crc(record);
}

WalspeedTail
walspeed_splice_records(const WalspeedTail *tail, XLogRecPtr start, TimeLineID next_tli, bool *continues)
{
	WalspeedTail result = {
		.tli = tail->tli,
		.start = start,
		.end = start,
		.wal = palloc(tail->end - start),
		.adopted = true,
		.next_tli = next_tli,
		.fork = start,
	};
	Joined		joined = {.tail = tail};
	XLogReaderState *reader = walspeed_splice_reader(read_joined_page, &joined, tail->tli);
	bool		forked = false;
	const XLogRecord *record;
	char	   *message = NULL;

	Assert(start < tail->end && start >= walspeed_round_down(tail->start, wal_segment_size));
	read_joined(tail, result.wal, start, tail->end);

	/*
	 * A switch would end the segment in which the new timeline is to go on.
	 * It changes no data, and nothing can follow it here.
	 */
	XLogBeginRead(reader, start);
	while ((record = XLogReadRecord(reader, &message)) != NULL && reader->EndRecPtr <= tail->end &&
		   !walspeed_is_xlog_record(record, XLOG_SWITCH))
	{
		XLogRecPtr	at = reader->ReadRecPtr;

		result.end = reader->EndRecPtr;
		if (walspeed_is_fork_point(at, (const char *) record, result.end - at) && !WALSPEED_FAULT(FORK_AFTER_TAIL))
		{
			if (!WALSPEED_FAULT(NO_FORK_RECORD) && !(forked && WALSPEED_FAULT(ONE_FORK_RECORD)))
				turn_into_end_of_recovery(&result, at);
			forked = true;
		}

		/*
		 * Part of this record's frame was confirmed, so the primary has it
		 * all.
		 */
		if (!forked)
			result.fork = result.end;
	}

	/*
	 * The tail's own bytes have passed a checksum, so it is pg_wal that is
	 * damaged, and commits may lie behind that.
	 */
	*continues = record != NULL || joined.ran_out;
	if (!*continues)
		ereport(WARNING,
				errmsg("walspeed: the tail of unconfirmed WAL does not continue \"%s\" past %X/%X",
					   XLOGDIR, LSN_FORMAT_ARGS(result.end)),
				message ? errdetail_internal("%s", message) : 0);
	XLogReaderFree(reader);
	return result;
}

static void
append(const WalspeedTail *adopted, TimeLineID tli, XLogRecPtr upto)
{
	WalspeedSegmentFile file;

	open_segment(&file, adopted, tli);
	if (!walspeed_segment_file_write(&file, adopted->wal, adopted->start, upto - adopted->start))
		walspeed_splice_fail("write to", &file);
	if (WALSPEED_FAULT(NO_ADOPTION_FLUSH))
		close(file.fd);
	else
		sync_and_close(&file);
}

/*
 * The history file comes last, since others learn of the timeline from it. Its
 * text tells it from one that another server wrote for the same fork.
 */
void
walspeed_splice_fork(const WalspeedTail *adopted)
{
	char		path[MAXPGPATH];

	append(adopted, adopted->tli, adopted->fork);
	walspeed_xlog_copy_segment(adopted->tli, adopted->next_tli, adopted->start);
	WALSPEED_INJECTION_POINT("adoption-while-appending");
	append(adopted, adopted->next_tli, adopted->end);

	WALSPEED_INJECTION_POINT("adoption-before-history");
	TLHistoryFilePath(path, adopted->next_tli);
	if (access(path, F_OK) != 0)
		writeTimeLineHistory(adopted->next_tli, adopted->tli, adopted->fork,
							 psprintf("adopted unconfirmed WAL at %s", timestamptz_to_str(GetCurrentTimestamp())));
}
