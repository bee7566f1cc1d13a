/*-------------------------------------------------------------------------
 *
 * problem.c
 *	  Why a ring cannot be used, and what to do about it.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "walspeed/commit/ring/problem.h"

#define GIVE_UP "\"pg_walspeed discard --force -D DATADIR\" gives up "

bool
walspeed_ring_fail(WalspeedRingProblem *problem, WalspeedRingProblemKind kind, const char *format,...)
{
	va_list		arguments;

	problem->kind = kind;
	va_start(arguments, format);
	vsnprintf(problem->cause, sizeof(problem->cause), format, arguments);
	va_end(arguments);
	return false;
}

const char *
walspeed_ring_next_step(const WalspeedRingProblem *problem)
{
	static const char *const steps[] = {
		[WALSPEED_RING_IO_ERROR] =
		"Check the permissions, the free space and the health of that storage, then try again.",
		[WALSPEED_RING_LOCKED] =
		"Stop the server that uses the ring. A copy of a running server's data directory is not a backup: use pg_basebackup.",
		[WALSPEED_RING_MISSING] =
		"Mount its volume, or name its new place with \"pg_walspeed drain -D DATADIR --ring FILE\". If it is lost, restore a backup or fail over; failing that, " GIVE_UP "its commits.",
		[WALSPEED_RING_FOREIGN] =
		"Put this data directory's own ring back, or name it with \"pg_walspeed drain -D DATADIR --ring FILE\". If it is lost, restore a backup or fail over; failing that, " GIVE_UP "its commits.",
		[WALSPEED_RING_TOO_NEW] =
		"Drain the ring with the release of walspeed that wrote it.",
		[WALSPEED_RING_STALE] =
		"Use a ring and a data directory that were copied at the same moment, or restore a backup. Failing that, " GIVE_UP "the ring's commits.",
		[WALSPEED_RING_DAMAGED] =
		"Restore a backup or fail over. Failing that, " GIVE_UP "the commits that cannot be read.",
		[WALSPEED_RING_UNFENCED] =
		"If \"pg_replslot\" was emptied, run \"pg_walspeed drain -D DATADIR --ring FILE\". If the data directory was restored or drained elsewhere, run \"pg_walspeed discard --force -D DATADIR --ring FILE\".",
		[WALSPEED_RING_TAIL_TOO_NEW] =
		"Start the standby with the release of walspeed that wrote the tail.",
		[WALSPEED_RING_TAIL_DAMAGED] =
		"The tail may hold acknowledged commits, so do not promote this standby. If the primary or another standby has them, run \"pg_walspeed drain --drop-tail -D DATADIR\", and let this one catch up.",
		[WALSPEED_RING_ADOPTED_DAMAGED] =
		"A promotion of this server was interrupted. Promote another, and rebuild this one from a base backup. Failing that, " GIVE_UP "the tail.",
	};

	return steps[problem->kind];
}

#ifndef FRONTEND
void
walspeed_ring_raise(int elevel, const WalspeedRingProblem *problem)
{
	ereport(elevel,
			errcode(problem->kind == WALSPEED_RING_IO_ERROR ? ERRCODE_IO_ERROR :
					problem->kind == WALSPEED_RING_DAMAGED || problem->kind == WALSPEED_RING_TAIL_DAMAGED ||
					problem->kind == WALSPEED_RING_ADOPTED_DAMAGED ? ERRCODE_DATA_CORRUPTED :
					ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg_internal("walspeed: %s", problem->cause),
			errhint("%s", walspeed_ring_next_step(problem)));
	pg_unreachable();
}
#endif
