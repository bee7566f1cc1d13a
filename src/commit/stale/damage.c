/*-------------------------------------------------------------------------
 *
 * damage.c
 *	  Tells damage from the end of WAL.
 *
 * Recovery takes the first invalid record for the end. After a crash that is
 * right: what follows was in flight, and nobody was told that it is durable. But
 * damage looks the same, and then commits lie behind it. The two differ in one
 * way: damaged WAL had been durable past that place. This file collects whatever
 * proves that, and nothing that only suggests it, since a false alarm would keep
 * a sound server closed.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog_internal.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/stale/damage.h"
#include "walspeed/commit/stale/finished.h"
#include "walspeed/commit/stale/records.h"
#include "walspeed/commit/stale/slots.h"
#include "walspeed/commit/stale/verdict.h"
#include "walspeed/commit/stale/written_pages.h"

bool
walspeed_crashed_as_primary(const ControlFileData *control)
{
	if (control->backupStartPoint != InvalidXLogRecPtr)
		return false;

	/*
	 * A standby that is started with no signal file does crash recovery too.
	 * It has a minRecoveryPoint. A primary has one only just after a
	 * promotion, and then on a newer timeline than its checkpoint.
	 */
	if (control->state == DB_IN_CRASH_RECOVERY)
		return control->minRecoveryPoint == InvalidXLogRecPtr ||
			control->minRecoveryPointTLI > control->checkPointCopy.ThisTimeLineID;
	return control->state == DB_IN_PRODUCTION || control->state == DB_SHUTDOWNING;
}

/* Records that WAL had been durable up to "position", if that is news. */
pg_attribute_printf(4, 5)
static bool
prove(WalspeedDamage *damage, const WalspeedWalEnd *wal, XLogRecPtr position,
	  const char *format,...)
{
	char		proof[2 * MAXPGPATH];
	va_list		arguments;

	if (position <= Max(wal->end, damage->durable))
		return false;
	va_start(arguments, format);
	vsnprintf(proof, sizeof(proof), format, arguments);
	va_end(arguments);
	damage->durable = position;
	damage->proof = pstrdup(proof);
	return true;
}

/*
 * Recovery also stops at a read that fails, whether for good or only once. So
 * read the place again.
 */
static void
read_again(WalspeedDamage *damage, const WalspeedWalEnd *wal)
{
	WalspeedRecords records;
	WalspeedWalEnd again = *wal;
	char		name[MAXFNAMELEN];

	walspeed_records_open(&records, wal);
	walspeed_records_follow(&records, wal->last_record ? wal->last_record : wal->next_record, wal->end, &again);
	if (records.failed_page != InvalidXLogRecPtr)
	{
		errno = records.failed_errno;
		damage->read_error = psprintf("could not read WAL segment \"%s\" at offset %u: %m",
									  walspeed_segment_file_name(name, wal, records.failed_page),
									  (uint32) (records.failed_page % wal->segment_size));
		prove(damage, wal, wal->end + 1, "Commits may lie in what cannot be read.");
	}
	else
		prove(damage, wal, Max(again.end, again.next_record > wal->next_record ? wal->end + 1 : 0),
			  "A second reading got further, so the storage gives unreliable answers or WAL is still being written.");
	walspeed_records_close(&records);
}

static void
ask_control_file(WalspeedDamage *damage, const WalspeedWalEnd *wal, const ControlFileData *control)
{
	/*
	 * Recovery must have read all of that record, and not just have reached
	 * it.
	 */
	if (control->checkPoint >= wal->next_record)
		prove(damage, wal, Max(control->checkPoint, wal->end) + 1,
			  "The last checkpoint is at %X/%X.", LSN_FORMAT_ARGS(control->checkPoint));
	prove(damage, wal, control->minRecoveryPoint,
		  "As a standby, this server has recorded that it needs WAL up to %X/%X.",
		  LSN_FORMAT_ARGS(control->minRecoveryPoint));
}

static void
ask_later_wal(WalspeedDamage *damage, const WalspeedSurvey *survey)
{
	const WalspeedWalEnd *wal = &survey->wal;
	XLogRecPtr	finished = walspeed_finished_upto(survey);
	NameData	slot;
	XLogRecPtr	received = walspeed_slots_received_upto(survey, &slot);
	char		name[MAXFNAMELEN];

	if (survey->stamped_upto != InvalidXLogRecPtr)
		prove(damage, wal,
			  walspeed_durable_before_page(survey->stamped_upto - XLOG_BLCKSZ, wal->segment_size),
			  "Valid WAL goes on to %X/%X, which is further than writes in flight can explain.",
			  LSN_FORMAT_ARGS(survey->stamped_upto));
	if (finished != InvalidXLogRecPtr)
		prove(damage, wal, finished, "Segment \"%s\" had been finished, as its archive status shows.",
			  walspeed_segment_file_name(name, wal, finished - 1));
	if (received != InvalidXLogRecPtr)
		prove(damage, wal, received, "The client of replication slot \"%s\" has received WAL up to %X/%X.",
			  NameStr(slot), LSN_FORMAT_ARGS(received));
}

bool
walspeed_damage_assess(WalspeedDamage *damage, const WalspeedSurvey *survey, const ControlFileData *control)
{
	const WalspeedWalEnd *wal = &survey->wal;
	XLogRecPtr	earlier = walspeed_verdict_read(control->checkPoint).durable;
	WalspeedWrittenPage page;

	memset(damage, 0, sizeof(*damage));
	ask_control_file(damage, wal, control);
	if (walspeed_crashed_as_primary(control))
	{
		ask_later_wal(damage, survey);
		if (damage->proof == NULL && walspeed_find_written_page(survey, &page))
			damage->fleeting =
				prove(damage, wal, page.lsn, "Block %u of \"%s\" was written after WAL had reached %X/%X.",
					  page.block, page.relation.str, LSN_FORMAT_ARGS(page.lsn));
	}
	prove(damage, wal, earlier, "An earlier start found that WAL had been durable up to %X/%X.",
		  LSN_FORMAT_ARGS(earlier));
	read_again(damage, wal);
	return damage->proof != NULL;
}

/*
 * If the record failed on a later page, either that page is bad, or the
 * record's checksum was wrong and the damage may be anywhere in it.
 */
static XLogRecPtr
locate(const WalspeedWalEnd *wal)
{
	PGAlignedXLogBlock page;

	if (wal->end > wal->next_record &&
		!(walspeed_segment_file_page(wal, wal->end, page.data) && walspeed_page_is_stamped(page.data, wal->end, wal)))
		return wal->end;
	return wal->next_record;
}

void
walspeed_damage_describe(const WalspeedDamage *damage, const WalspeedSurvey *survey, char **message, char **detail)
{
	const WalspeedWalEnd *wal = &survey->wal;
	XLogRecPtr	position = locate(wal);
	uint64		behind_kb = (Max(survey->stale_upto, damage->durable) - position + 1023) / 1024;
	char	   *behind = behind_kb < 10 * 1024 ? psprintf("%" PRIu64 " kB", behind_kb) :
		psprintf("%" PRIu64 " MB", behind_kb / 1024);
	const char *extent = "";
	char		name[MAXFNAMELEN];

	if (position / wal->segment_size != wal->end / wal->segment_size)
		extent = psprintf(" The damaged record runs on to segment \"%s\", and any segment that it touches may be the bad one.",
						  walspeed_segment_file_name(name, wal, wal->end));
	if (damage->read_error)
		*message = psprintf("%s, with %s of WAL behind it", damage->read_error, behind);
	else
		*message = psprintf("WAL is damaged in segment \"%s\" at offset %u, with %s of WAL behind it",
							walspeed_segment_file_name(name, wal, position),
							(uint32) (position % wal->segment_size), behind);
	*detail = psprintf("Recovery cannot get past %X/%X. %s%s Nothing has been erased.",
					   LSN_FORMAT_ARGS(wal->next_record), damage->proof, extent);
}
