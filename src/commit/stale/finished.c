/*-------------------------------------------------------------------------
 *
 * finished.c
 *	  The archive status of segments that lie past the end of WAL.
 *
 * A segment gets a status file only once all of it is durable.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <dirent.h>
#include <unistd.h>

#include "access/xlog_internal.h"
#include "walspeed/commit/stale/finished.h"
#include "walspeed/os/file.h"

#define STATUS_DIR XLOGDIR "/archive_status"

/* Returns the next status file of a segment that ends past the end of WAL, or NULL. */
static const char *
next_status(DIR *directory, const WalspeedWalEnd *wal, XLogRecPtr *segment_end)
{
	struct dirent *entry;

	while ((entry = readdir(directory)) != NULL)
	{
		const char *name = entry->d_name;
		TimeLineID	tli;
		XLogSegNo	segno;

		if (strspn(name, "0123456789ABCDEF") != XLOG_FNAME_LEN ||
			(strcmp(name + XLOG_FNAME_LEN, ".ready") != 0 && strcmp(name + XLOG_FNAME_LEN, ".done") != 0))
			continue;
		XLogFromFileName(name, &tli, &segno, wal->segment_size);
		*segment_end = (segno + 1) * wal->segment_size;
		if (tli == wal->tli && *segment_end > wal->end)
			return name;
	}
	return NULL;
}

XLogRecPtr
walspeed_finished_upto(const WalspeedSurvey *survey)
{
	const WalspeedWalEnd *wal = &survey->wal;
	DIR		   *directory = opendir(STATUS_DIR);
	XLogRecPtr	upto = InvalidXLogRecPtr;
	XLogRecPtr	segment_end;
	const char *name;

	if (directory == NULL)
		return upto;
	while ((name = next_status(directory, wal, &segment_end)) != NULL)
	{
		/*
		 * A base backup of a standby marks its last, partial segment as done,
		 * and stock goes on writing there. So for the segment in which WAL
		 * ends, "done" counts only if a later segment has been begun.
		 */
		if (segment_end - wal->segment_size > wal->end || survey->stamped_upto > segment_end ||
			strcmp(name + XLOG_FNAME_LEN, ".ready") == 0)
			upto = Max(upto, segment_end);
	}
	closedir(directory);
	return upto;
}

char *
walspeed_finished_withdraw(const WalspeedWalEnd *wal)
{
	DIR		   *directory = opendir(STATUS_DIR);
	char	   *failure = NULL;
	bool		removed = false;
	XLogRecPtr	segment_end;
	const char *name;

	if (directory == NULL)
		return NULL;
	while (failure == NULL && (name = next_status(directory, wal, &segment_end)) != NULL)
	{
		removed = true;
		if (unlinkat(dirfd(directory), name, 0) != 0)
			failure = psprintf("could not remove file \"%s/%s\": %m", STATUS_DIR, name);
	}
	closedir(directory);
	if (failure == NULL && removed && !walspeed_sync_path(STATUS_DIR))
		failure = psprintf("could not fsync directory \"%s\": %m", STATUS_DIR);
	return failure;
}
