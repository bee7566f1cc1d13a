/*-------------------------------------------------------------------------
 *
 * wal_commands.c
 *	  What the commands of pg_walspeed do about the end of WAL.
 *
 * Stock takes damage for the end of WAL, and leaves stale records in place. So the
 * way back to stock does here what a start of walspeed would have done.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <unistd.h>

#include "access/xlog.h"
#include "common/logging.h"
#include "walspeed/cli/wal_commands.h"
#include "walspeed/cli/wal_end.h"
#include "walspeed/commit/stale/damage.h"
#include "walspeed/commit/stale/erase.h"
#include "walspeed/commit/stale/finished.h"
#include "walspeed/commit/stale/salvage.h"
#include "walspeed/commit/stale/verdict.h"

static WalspeedSurvey survey;
static char *cause;
static char *detail;
static bool has_checkpoint;

/* A backup that is being restored does not begin at pg_control's checkpoint. */
static bool
awaits_recovery(const ControlFileData *control)
{
	return control->state != DB_SHUTDOWNED && control->backupStartPoint == InvalidXLogRecPtr &&
		access(BACKUP_LABEL_FILE, F_OK) != 0;
}

/* A standby gets whatever WAL it lacks from elsewhere. */
static bool
awaits_crash_recovery(const ControlFileData *control)
{
	return awaits_recovery(control) &&
		(walspeed_crashed_as_primary(control) ||
		 (access(STANDBY_SIGNAL_FILE, F_OK) != 0 && access(RECOVERY_SIGNAL_FILE, F_OK) != 0));
}

/* Surveys the end of WAL, and returns whether there is damage that has not been given up. */
static bool
find_damage(const ControlFileData *control)
{
	WalspeedWalEnd wal = walspeed_find_wal_end(control);
	WalspeedDamage damage;

	survey = walspeed_survey(&wal, true);
	has_checkpoint = wal.last_record != InvalidXLogRecPtr && walspeed_checkpoint_is_readable(control);
	if ((has_checkpoint && walspeed_verdict_read(control->checkPoint).given_up) ||
		!walspeed_damage_assess(&damage, &survey, control))
		return false;
	walspeed_damage_describe(&damage, &survey, &cause, &detail);
	return true;
}

static const char *
next_step(void)
{
	return has_checkpoint ? WALSPEED_DAMAGE_HINT : WALSPEED_NO_CHECKPOINT_HINT;
}

/*
 * Never erase the checkpoint record, which every start needs. And leave alone
 * the WAL of a former standby, which may yet become a standby again.
 */
static bool
may_erase(const ControlFileData *control)
{
	return control->checkPoint < survey.wal.next_record && walspeed_crashed_as_primary(control);
}

/*
 * Only as far as there are records. If a server that we cannot see is running,
 * then it has written none there, or the damage check has caught it writing.
 */
static void
erase_records(void)
{
	uint64		erased = 0;
	char	   *failure;


	if ((failure = walspeed_finished_withdraw(&survey.wal)) != NULL ||
		(failure = walspeed_erase(&survey.wal, survey.stale_upto, &erased)) != NULL)
	{
		pg_log_error("%s", failure);
		pg_log_error_hint("Check the permissions, the free space and the health of that storage, then try again.");
		exit(WALSPEED_EXIT_ERROR);
	}
	if (erased > 0)
		printf("Erased the WAL records between %X/%X and %X/%X, which lie past the end of valid WAL.\n",
			   LSN_FORMAT_ARGS(survey.wal.end), LSN_FORMAT_ARGS(survey.stale_upto));
}

WalspeedExit
walspeed_wal_status(const ControlFileData *control)
{
	if (!awaits_crash_recovery(control) || !find_damage(control))
		return WALSPEED_EXIT_CLEAR;
	printf("state: unusable\ncause: %s\n%s\n%s\n", cause, detail, next_step());
	return WALSPEED_EXIT_UNUSABLE;
}

WalspeedExit
walspeed_wal_erase_stale(const ControlFileData *control)
{
	char	   *directory;
	char	   *failure;

	if (!awaits_crash_recovery(control))
		return WALSPEED_EXIT_CLEAR;
	if (find_damage(control))
	{
		pg_log_error("%s", cause);
		pg_log_error_detail("%s%s", detail,
							has_checkpoint ? " Stock PostgreSQL would start, without the commits behind the damage." : "");
		pg_log_error_hint("%s", next_step());
		return WALSPEED_EXIT_UNUSABLE;
	}
	if (survey.stale_upto == InvalidXLogRecPtr || !may_erase(control))
		return WALSPEED_EXIT_CLEAR;

	if ((directory = walspeed_salvage(&survey, WALSPEED_SALVAGE_ROUTINE, &failure)) != NULL)
		printf("Saved stale WAL records in \"%s\".\n", directory);
	else
		printf("Kept no copy of the stale WAL records: %s.\n", failure);
	erase_records();
	walspeed_salvage_expire();
	return WALSPEED_EXIT_CLEAR;
}

pg_noreturn static void
fail_to_save(const char *failure)
{
	pg_log_error("%s", failure);
	pg_log_error_detail("WAL is given up only once it has been saved. Nothing has been erased.");
	pg_log_error_hint("Free some space, or make \"%s\" a symbolic link to a directory on another volume, then try again.",
					  WALSPEED_SALVAGE_DIR);
	exit(WALSPEED_EXIT_ERROR);
}

bool
walspeed_wal_give_up(const ControlFileData *control, bool ring_lost)
{
	WalspeedVerdict consent = {.given_up = true};
	bool		damaged;

	if (!awaits_recovery(control))
		return ring_lost;
	damaged = find_damage(control);
	if (!damaged && !ring_lost)
		return false;
	if (!has_checkpoint && walspeed_crashed_as_primary(control) && !ring_lost)
	{
		pg_log_error("%s", cause);
		pg_log_error_detail("The last checkpoint cannot be read, so giving up the WAL after it would not help.");
		pg_log_error_hint("%s", next_step());
		exit(WALSPEED_EXIT_UNUSABLE);
	}

	if (damaged)
		printf("Discarding, because %s.\n", cause);
	if (damaged && survey.stale_upto != InvalidXLogRecPtr)
	{
		char	   *failure;
		char	   *directory = walspeed_salvage(&survey, WALSPEED_SALVAGE_GIVEN_UP, &failure);

		if (directory == NULL)
			fail_to_save(failure);
		printf("Kept the WAL behind the damage in \"%s\".\n", directory);
	}

	/*
	 * Data pages or slots may be ahead of what is left, and the server would
	 * refuse.
	 */
	if (!walspeed_verdict_write(control->checkPoint, consent))
		fail_to_save(psprintf("could not write to directory \"%s\": %m", WALSPEED_SALVAGE_DIR));
	if (damaged && may_erase(control))
		erase_records();
	return true;
}
