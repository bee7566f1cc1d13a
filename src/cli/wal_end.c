/*-------------------------------------------------------------------------
 *
 * wal_end.c
 *	  Finds where crash recovery would stop, with no server.
 *
 * Whatever lies past that place may be erased, so this must never stop earlier
 * than the server does. It uses the server's reader, on the files that the server
 * would choose.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog_internal.h"
#include "common/logging.h"
#include "walspeed/cli/wal_end.h"
#include "walspeed/commit/stale/records.h"

/* A timeline of the history, and where the next one branched off. */
typedef struct Timeline
{
	TimeLineID	tli;
	XLogRecPtr	end;
} Timeline;

/* Oldest first. The last has no end. */
static Timeline *history;
static int	history_length;

static void
append_timeline(TimeLineID tli, XLogRecPtr end)
{
	history = repalloc_array(history, Timeline, history_length + 1);
	history[history_length++] = (Timeline)
	{
		tli, end
	};
}

static void
read_ancestors(TimeLineID tli)
{
	char		path[MAXPGPATH];
	char		line[MAXPGPATH];
	FILE	   *file;

	TLHistoryFilePath(path, tli);
	if ((file = fopen(path, "r")) == NULL)
		pg_fatal("could not open file \"%s\": %m", path);
	while (fgets(line, sizeof(line), file) != NULL)
	{
		TimeLineID	ancestor;
		uint32		high;
		uint32		low;

		/* The other lines are empty, or comments. */
		if (sscanf(line, "%u %X/%X", &ancestor, &high, &low) == 3)
			append_timeline(ancestor, (uint64) high << 32 | low);
	}
	if (ferror(file))
		pg_fatal("could not read file \"%s\": %m", path);
	fclose(file);
}

/* The segment in which a timeline begins is read from that timeline's file. */
static TimeLineID
timeline_of_segment(XLogSegNo segno, uint32 segment_size)
{
	int			i = 0;

	while (history[i].end / segment_size <= segno)
		i++;
	return history[i].tli;
}

static WalspeedWalEnd
follow(const ControlFileData *control, XLogRecPtr from, XLogRecPtr upto)
{
	WalspeedWalEnd wal = {control->system_identifier, control->xlog_seg_size};
	WalspeedRecords records;

	walspeed_records_open(&records, &wal);
	records.timeline_of_segment = timeline_of_segment;
	walspeed_records_follow(&records, from, upto, &wal);
	walspeed_records_close(&records);
	wal.tli = timeline_of_segment(wal.end / wal.segment_size, wal.segment_size);
	return wal;
}

WalspeedWalEnd
walspeed_find_wal_end(const ControlFileData *control)
{
	TimeLineID	newest = Max(control->checkPointCopy.ThisTimeLineID, control->minRecoveryPointTLI);

	history = palloc_object(Timeline);

	/* The server was promoted, and has made no checkpoint since. */
	if (newest > control->checkPointCopy.ThisTimeLineID)
		read_ancestors(newest);
	append_timeline(newest, PG_UINT64_MAX);
	return follow(control, control->checkPointCopy.redo, PG_UINT64_MAX);
}

bool
walspeed_checkpoint_is_readable(const ControlFileData *control)
{
	return follow(control, control->checkPoint, control->checkPoint).last_record != InvalidXLogRecPtr;
}
