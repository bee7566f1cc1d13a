/*-------------------------------------------------------------------------
 *
 * damage.h
 *	  Tells damage from the end of WAL.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_DAMAGE_H
#define WALSPEED_DAMAGE_H

#include "catalog/pg_control.h"
#include "walspeed/commit/stale/survey.h"

#define WALSPEED_DAMAGE_HINT \
	"Put the segment back from the archive or a standby, and start again. If there is no sound copy, fail over or restore a backup. Failing that, \"pg_walspeed discard --force -D DATADIR\" gives up the commits behind the damage."

#define WALSPEED_NO_CHECKPOINT_HINT \
	"Put the segment back from the archive or a standby, and start again. If there is no sound copy, fail over or restore a backup. Failing that, only pg_resetwal can make the cluster start, and it loses all WAL since the checkpoint."

typedef struct WalspeedDamage
{
	XLogRecPtr	durable;		/* WAL had been durable at least this far */
	char	   *proof;			/* a sentence that says how that is known */
	bool		fleeting;		/* another redo could destroy that proof */
	char	   *read_error;		/* why recovery stopped, if it could not read */
} WalspeedDamage;

/*
 * "control" is pg_control as it was before recovery. Says whether this data
 * directory has crashed since it last wrote WAL of its own. A standby's or a
 * backup's pg_wal was filled by copying, and may have holes that mean nothing.
 */
extern bool walspeed_crashed_as_primary(const ControlFileData *control);

/* Returns whether the files prove that WAL is damaged. Only reads. */
extern bool walspeed_damage_assess(WalspeedDamage *damage, const WalspeedSurvey *survey,
								   const ControlFileData *control);

/* Words the finding as an error's message and its detail. */
extern void walspeed_damage_describe(const WalspeedDamage *damage, const WalspeedSurvey *survey,
									 char **message, char **detail);

#endif							/* WALSPEED_DAMAGE_H */
