/*-------------------------------------------------------------------------
 *
 * standing.c
 *	  Whether each stream of WAL is sent early, and if not, why.
 *
 * The log and pg_walspeed_advice take their words from here.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/atomics.h"
#include "storage/ipc.h"
#include "utils/guc.h"
#include "walspeed/commit/stream/standing.h"

const WalspeedObstacle walspeed_obstacles[WALSPEED_NUM_STANDINGS] = {
	[WALSPEED_EARLY_OFF_HERE] = {
		"the standby asks for it, but walspeed.early_wal is off on this server",
		"Turn walspeed.early_wal on here too, and reload."
	},
	[WALSPEED_EARLY_NOT_OFFERED] = {
		"the standby does not ask for it",
		"The standby must run walspeed with a ring, and with walspeed.early_wal on. If it does, its own log says what is in the way."
	},
	[WALSPEED_EARLY_OTHER_VERSION] = {
		"the standby asks for another version of the protocol",
		"Run the same release of walspeed on both servers."
	},
	[WALSPEED_EARLY_CASCADING] = {
		"this server is itself a standby, and passes on only confirmed WAL",
		NULL
	},
	[WALSPEED_EARLY_NOT_SYNCHRONOUS] = {
		"the standby is not named in synchronous_standby_names, so no commit waits for it",
		NULL
	},
	[WALSPEED_EARLY_SEVERAL_NEEDED] = {
		"synchronous_standby_names makes each commit wait for more than one standby",
		"Early WAL works with ANY 1 or FIRST 1 only. After a failover, it can leave some commits on the promoted server alone until the other standbys have caught up."
	},
	[WALSPEED_EARLY_WRONG_ENGINE] = {
		"this server does not write its WAL to a ring on a disk",
		"Set walspeed.ring_directory, which may be on the same disk as pg_wal, and restart. Early WAL is safe only if a crash keeps or loses each of the primary's writes whole, which takes a ring. On persistent memory there is nothing to gain."
	},
	[WALSPEED_EARLY_NO_MARKER] = {
		"this server could not create its marker in the data directory",
		"Remove the cause that the log gives, and make the standby connect again."
	},
	[WALSPEED_EARLY_NO_RING] = {
		"this standby has no ring",
		"Set walspeed.ring_directory, which may be on the same disk as pg_wal, and restart."
	},
	[WALSPEED_EARLY_RING_DECLINED] = {
		"this standby could not take its ring into use",
		"Remove the cause that the log gives, and make the standby connect again."
	},
	[WALSPEED_EARLY_TAIL_HELD] = {
		"this standby still holds a tail of unconfirmed WAL from before a crash",
		"That ends by itself, once the primary has sent WAL up to the tail's end."
	},
	[WALSPEED_EARLY_INCONSISTENT] = {
		"this standby does not yet have the WAL that makes it consistent",
		"That ends by itself, as the standby catches up."
	},
	[WALSPEED_EARLY_OFFERED] = {
		"the primary has not yet answered this standby's request",
		NULL
	},
	[WALSPEED_EARLY_NOT_ACCEPTED] = {
		"the primary has not agreed to it",
		"The primary must run walspeed with a ring and with walspeed.early_wal on, and name this standby in synchronous_standby_names. If it does, its own log says what is in the way."
	},
};

static pg_atomic_uint32 *counts;

/* This process's own. */
static WalspeedStanding own = WALSPEED_EARLY_UNWANTED;

static void
init_shmem(void *memory)
{
	counts = memory;
	for (int i = 0; i < WALSPEED_NUM_STANDINGS; i++)
		pg_atomic_init_u32(&counts[i], 0);
}

const WalspeedShmem walspeed_standing_shmem = {
	.name = "walspeed early WAL",
	.size = WALSPEED_NUM_STANDINGS * sizeof(pg_atomic_uint32),
	.init = init_shmem,
};

static void
lapse(int code, Datum arg)
{
	walspeed_standing_set(WALSPEED_EARLY_UNWANTED);
}

static void
announce(WalspeedStanding standing)
{
	const WalspeedObstacle *obstacle = &walspeed_obstacles[standing];

	if (standing == WALSPEED_EARLY_SENDING)
		ereport(LOG, errmsg("walspeed: sending WAL early to standby \"%s\"", application_name));
	else if (standing == WALSPEED_EARLY_RECEIVING)
		ereport(LOG, errmsg("walspeed: receiving WAL early"));
	else if (standing != WALSPEED_EARLY_OFFERED)
		ereport(LOG,
				AmWalReceiverProcess() ?
				errmsg("walspeed: not receiving WAL early: %s", obstacle->cause) :
				errmsg("walspeed: not sending WAL early to standby \"%s\": %s", application_name, obstacle->cause),
				obstacle->advice ? errhint("%s", obstacle->advice) : 0);
}

void
walspeed_standing_set(WalspeedStanding standing)
{
	static bool will_lapse;

	if (standing == own)
		return;
	if (!will_lapse)
		on_shmem_exit(lapse, 0);
	will_lapse = true;

	if (own != WALSPEED_EARLY_UNWANTED)
		pg_atomic_fetch_sub_u32(&counts[own], 1);
	own = standing;
	if (own != WALSPEED_EARLY_UNWANTED)
	{
		pg_atomic_fetch_add_u32(&counts[own], 1);
		announce(own);
	}
}

int
walspeed_standing_count(WalspeedStanding standing)
{
	return pg_atomic_read_u32(&counts[standing]);
}
