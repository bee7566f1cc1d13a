/*-------------------------------------------------------------------------
 *
 * scrub.c
 *	  What the server does about the end of WAL when it starts.
 *
 * When crash recovery stops, the server surveys what lies behind (survey.c), and
 * refuses to open if that or anything else proves damage (damage.c). Otherwise,
 * before it writes new WAL, it saves the stale records if it can (salvage.c) and
 * erases them (erase.c). pg_walspeed does the same with no server.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "access/timeline.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogrecovery.h"
#include "miscadmin.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/stale/damage.h"
#include "walspeed/commit/stale/erase.h"
#include "walspeed/commit/stale/finished.h"
#include "walspeed/commit/stale/salvage.h"
#include "walspeed/commit/stale/scrub.h"
#include "walspeed/commit/stale/segment_file.h"
#include "walspeed/commit/stale/verdict.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/stats.h"
#include "walspeed/seams.h"

/* These belong to the startup process. */
static ControlFileData control_at_start;
static bool given_up;
static WalspeedSurvey survey;	/* the latest one */

void
walspeed_scrub_startup(const ControlFileData *control)
{
	control_at_start = *control;
	given_up = walspeed_verdict_read(control->checkPoint).given_up;
}

bool
walspeed_wal_is_given_up(void)
{
	return given_up;
}

static WalspeedWalEnd
wal_end(TimeLineID tli, XLogRecPtr last_record, XLogRecPtr next_record, XLogRecPtr end)
{
	WalspeedWalEnd wal = {GetSystemIdentifier(), wal_segment_size, tli, last_record, next_record, end};

	return wal;
}

/* A promoted server's new timeline has its own copy of the segment in which it began. */
static TimeLineID
timeline_of_file(XLogRecPtr position, TimeLineID replay_tli)
{
	if (control_at_start.minRecoveryPointTLI <= replay_tli)
		return replay_tli;
	return tliOfPointInHistory(walspeed_unit_end(position, wal_segment_size) - 1,
							   readTimeLineHistory(control_at_start.minRecoveryPointTLI));
}

/* PostgreSQL is about to stop, with a message that names no file and no way out. */
static void
explain_lost_checkpoint(XLogRecPtr position)
{
	char		name[MAXFNAMELEN];

	XLogFileName(name, timeline_of_file(position, control_at_start.checkPointCopy.ThisTimeLineID),
				 position / wal_segment_size, wal_segment_size);
	ereport(LOG,
			errmsg("walspeed: a record of the last checkpoint cannot be read in segment \"%s\" at offset %u",
				   name, (uint32) (position % wal_segment_size)),
			errhint(WALSPEED_NO_CHECKPOINT_HINT));
}

/*
 * Crash recovery has found no further record in pg_wal. This runs at once, since
 * the pages that redo is about to write could overwrite the proof of damage.
 *
 * Returns the position that recovery must reach before the data is consistent.
 * That is where it stands, unless WAL is damaged and a signal file lets recovery
 * go on, with sound WAL from the archive or a primary.
 */
XLogRecPtr
walspeed_crash_recovery_stopped(XLogReaderState *reader, TimeLineID replay_tli)
{
	XLogRecPtr	end = Max(reader->EndRecPtr, reader->missingContrecPtr);
	WalspeedDamage damage;
	WalspeedWalEnd wal;
	char	   *message;
	char	   *detail;

	if (reader->ReadRecPtr == InvalidXLogRecPtr)
	{
		explain_lost_checkpoint(reader->EndRecPtr);
		return reader->EndRecPtr;
	}

	/* PostgreSQL itself stops if it has not read all of a backup. */
	if (control_at_start.backupStartPoint != InvalidXLogRecPtr ||
		WALSPEED_FAULT(NO_DAMAGE_CHECK))
		return reader->EndRecPtr;
	if (given_up)
	{
		ereport(LOG, errmsg("walspeed: any WAL after %X/%X has been given up with pg_walspeed",
							LSN_FORMAT_ARGS(reader->EndRecPtr)));
		return reader->EndRecPtr;
	}

	wal = wal_end(timeline_of_file(end, replay_tli), reader->ReadRecPtr, reader->EndRecPtr, end);
	survey = walspeed_survey(&wal, true);
	if (!walspeed_damage_assess(&damage, &survey, &control_at_start))
		return reader->EndRecPtr;

	/* The next start might not find that proof again. */
	if (damage.fleeting)
	{
		WalspeedVerdict verdict = {.durable = damage.durable};

		if (!walspeed_verdict_write(control_at_start.checkPoint, verdict))
			ereport(WARNING,
					errcode_for_file_access(),
					errmsg("walspeed: could not record the damage in \"%s\": %m", WALSPEED_SALVAGE_DIR),
					errhint("Another start might not notice it, so mend it first."));
	}

	walspeed_damage_describe(&damage, &survey, &message, &detail);
	ereport(ArchiveRecoveryRequested ? WARNING : FATAL,
			errcode(ERRCODE_DATA_CORRUPTED),
			errmsg_internal("walspeed: %s", message),
			errdetail_internal("%s", detail),
			ArchiveRecoveryRequested ?
			errhint("The server stays closed until it has replayed sound WAL up to %X/%X from the archive or a primary. To give that WAL up, stop the server, remove the signal file, and run \"pg_walspeed discard --force -D DATADIR\".",
					LSN_FORMAT_ARGS(damage.durable)) :
			errhint(WALSPEED_DAMAGE_HINT));
	return damage.durable;
}

/* Writes that were never acknowledged are no reason to stay closed, so this may fail. */
static void
save_if_possible(void)
{
	char	   *failure;
	char	   *directory = walspeed_salvage(&survey, WALSPEED_SALVAGE_ROUTINE, &failure);

	ereport(LOG,
			directory ?
			errmsg("walspeed: saved stale WAL records between %X/%X and %X/%X in \"%s\"",
				   LSN_FORMAT_ARGS(survey.wal.end), LSN_FORMAT_ARGS(survey.stale_upto), directory) :
			errmsg("walspeed: kept no copy of the stale WAL records between %X/%X and %X/%X: %s",
				   LSN_FORMAT_ARGS(survey.wal.end), LSN_FORMAT_ARGS(survey.stale_upto), failure),
			errdetail("They lie past the end of valid WAL and are being erased from \"%s\". After a power failure they are writes that were never acknowledged.",
					  XLOGDIR),
			directory ?
			errhint("If the storage is in doubt, move the copy elsewhere and examine it with pg_waldump. Otherwise it is deleted in time.") : 0);
}

/* Direct writes would have to evict what we have read, one commit at a time. */
static void
drop_from_cache(void)
{
	WalspeedSegmentFile file;

	for (XLogRecPtr at = survey.wal.end; at < survey.limit; at = walspeed_unit_end(at, wal_segment_size))
	{
		if (!walspeed_segment_file_open(&file, XLOGDIR, &survey.wal, at, O_RDONLY))
			continue;
		(void) posix_fadvise(file.fd, XLogSegmentOffset(at, wal_segment_size), 0, POSIX_FADV_DONTNEED);
		close(file.fd);
	}
}

/*
 * "end" is where new WAL will go, on timeline "tli". If a record was cut short,
 * its first pages lie before that and stay: they may have been shipped. Older
 * timelines stay too: their later WAL is valid, and may not be archived yet.
 */
void
walspeed_scrub(XLogRecPtr last_record, XLogRecPtr end, TimeLineID tli, bool crashed)
{
	WalspeedWalEnd wal = wal_end(tli, last_record, end, end);
	uint64		erased = 0;
	char	   *failure;

	if (IsBootstrapProcessingMode() || WALSPEED_FAULT(NO_SCRUB))
		return;

	if (survey.wal.tli != tli || survey.wal.end != end)
		survey = walspeed_survey(&wal, crashed);
	if (survey.stale_upto != InvalidXLogRecPtr)
		save_if_possible();
	if (survey.unreadable_upto != InvalidXLogRecPtr)
		ereport(WARNING,
				errmsg("walspeed: parts of \"%s\" between %X/%X and %X/%X cannot be read, and are being overwritten",
					   XLOGDIR, LSN_FORMAT_ARGS(end), LSN_FORMAT_ARGS(survey.unreadable_upto)),
				errdetail("They lie past the end of valid WAL."),
				errhint("Check the storage that holds \"%s\".", XLOGDIR));

	if ((failure = walspeed_finished_withdraw(&wal)) != NULL ||
		(failure = walspeed_erase(&wal, survey.dirty_upto, &erased)) != NULL)
		ereport(FATAL,
				errcode(ERRCODE_IO_ERROR),
				errmsg_internal("walspeed: %s", failure),
				errdetail("New WAL is about to be written there."),
				errhint("Check the permissions, the free space and the health of the storage that holds \"%s\", then start the server again.",
						XLOGDIR));
	walspeed_count(WALSPEED_STALE_BYTES_ERASED, erased);
	if (walspeed_engine_bypasses_cache() && !WALSPEED_FAULT(NO_SCRUB_FLUSH))
		drop_from_cache();
}

/* A checkpoint or a restartpoint is complete, and is about to remove old WAL. */
void
walspeed_scrub_after_checkpoint(void)
{
	walspeed_verdict_forget();
	walspeed_salvage_expire();
}
