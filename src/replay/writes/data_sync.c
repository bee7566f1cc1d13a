/*-------------------------------------------------------------------------
 *
 * data_sync.c
 *	  Syncs the data directory after a crash, while redo runs.
 *
 * After a crash of the server alone, files may hold writes that are only in the
 * page cache, and nobody remembers which. WAL must be durable before redo derives
 * pages from it. The relations can wait, since until a checkpoint or restartpoint
 * completes, the next recovery would start at the same place. So the checkpointer
 * syncs them, before it does anything else. data_sync_walk.c does the syncing.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <unistd.h>

#include "access/xlog.h"
#include "miscadmin.h"
#include "postmaster/startup.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/settings.h"
#include "walspeed/replay/writes/data_sync.h"
#include "walspeed/replay/writes/data_sync_walk.h"
#include "walspeed/seams.h"

typedef enum SyncState
{
	SYNC_NOT_NEEDED,
	SYNC_PENDING,
	SYNC_FAILED,
} SyncState;

typedef struct SyncShared
{
	pg_atomic_uint32 state;
	WalspeedSyncedDevices synced;	/* fixed before the state is SYNC_PENDING */
} SyncShared;

static SyncShared *shared;

/* The postmaster's: the server is restarting, and had not finished the sync. */
static bool cut_short;

static void
remember_outcome(int code, Datum arg)
{
	cut_short = pg_atomic_read_u32(&shared->state) != SYNC_NOT_NEEDED;
}

static void
init_shmem(void *memory)
{
	shared = memory;
	pg_atomic_init_u32(&shared->state, SYNC_NOT_NEEDED);
	on_shmem_exit(remember_outcome, 0);
}

const WalspeedShmem walspeed_data_sync_shmem = {
	.name = "walspeed data sync",
	.size = sizeof(SyncShared),
	.init = init_shmem,
};

/* Stands in for SyncDataDirectory(), unless it returns false. */
bool
walspeed_data_sync_begin(void)
{
	ProcNumber	checkpointer;

	/*
	 * Restoring a backup, pg_control will record steps that rest on its
	 * files.
	 */
	if (!walspeed_replay_enabled || !enableFsync || !IsUnderPostmaster || cut_short ||
		access(BACKUP_LABEL_FILE, F_OK) == 0)
		return false;

	begin_startup_progress_phase();
	walspeed_sync_for_redo(&shared->synced);

	/* The barrier pairs with the one in walspeed_data_sync_finish(). */
	if (!WALSPEED_FAULT(NO_DATA_SYNC))
		pg_atomic_write_membarrier_u32(&shared->state, WALSPEED_FAULT(DATA_SYNC_FAILS) ? SYNC_FAILED : SYNC_PENDING);
	checkpointer = ProcGlobal->checkpointerProc;
	if (checkpointer != INVALID_PROC_NUMBER)
		SetLatch(&GetPGProcByNumber(checkpointer)->procLatch);
	return true;
}

static void
note_failure(void)
{
	pg_atomic_write_membarrier_u32(&shared->state, SYNC_FAILED);
}

/*
 * Syncs the relations, if that is still to do. Should two processes get here at
 * once, both do it, which is simpler than waiting and no slower.
 */
void
walspeed_data_sync_finish(void)
{
	uint32		seen = pg_atomic_read_membarrier_u32(&shared->state);

	if (seen == SYNC_PENDING)
	{
		walspeed_sync_relations(&shared->synced, note_failure);
		(void) pg_atomic_compare_exchange_u32(&shared->state, &seen, SYNC_NOT_NEEDED);
	}

	/*
	 * Stock only logs a failure, but redo then writes its pages again. Ours
	 * may have taken the one report of a write that redo has lost. The
	 * postmaster treats the checkpointer's exit as a crash; a PANIC could
	 * come while it is ignoring those, and would leave this process's slots
	 * taken.
	 */
	if (seen == SYNC_FAILED)
		ereport(FATAL,
				errcode(ERRCODE_IO_ERROR),
				errmsg("walspeed: could not sync the data directory during recovery"),
				errdetail("Recovery must start again. After an automatic restart it syncs first, as PostgreSQL does."),
				errhint("Check the storage. If the server does not restart by itself, start it with walspeed.replay = off."));
}
