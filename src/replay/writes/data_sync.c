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
#include "walspeed/core/injection.h"
#include "walspeed/core/settings.h"
#include "walspeed/replay/writes/data_sync.h"
#include "walspeed/replay/writes/data_sync_walk.h"
#include "walspeed/seams.h"

/*
 * The startup process moves the state from NOT_NEEDED to PENDING, once. Whoever
 * syncs the relations moves it back, or on to FAILED. Only a restart leaves
 * FAILED, since a second fsync could succeed although the data is lost.
 */
typedef enum SyncState
{
	SYNC_NOT_NEEDED,			/* there was no crash, or the sync is done */
	SYNC_PENDING,				/* no checkpoint may begin */
	SYNC_FAILED,				/* nor ever, until recovery has run again */
} SyncState;

typedef struct SyncShared
{
	pg_atomic_uint32 state;
	WalspeedSyncedDevices synced;	/* fixed before the state is SYNC_PENDING */
	pg_atomic_uint64 files_left;	/* only for the forecast */
} SyncShared;

static SyncShared *shared;

/*
 * The postmaster's, inherited by the next startup process: the server is
 * restarting, and had not finished the sync. We then sync first, as stock does.
 * Otherwise a file that cannot be synced would restart the server for ever.
 */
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
	pg_atomic_init_u64(&shared->files_left, 0);
	on_shmem_exit(remember_outcome, 0);
}

const WalspeedShmem walspeed_data_sync_shmem = {
	.name = "walspeed data sync",
	.size = sizeof(SyncShared),
	.init = init_shmem,
};

/*
 * For StartupXLOG(), after a crash and before it reads WAL. True: all that redo
 * rests on is synced, and the rest is pending. False: we did nothing, and it must
 * call SyncDataDirectory().
 */
bool
walspeed_data_sync_begin(void)
{
	ProcNumber	checkpointer;

	/*
	 * A restored backup cannot wait. pg_control will record progress before
	 * any restartpoint, and that progress rests on the backup's files.
	 */
	if (!walspeed_replay_enabled || !enableFsync || !IsUnderPostmaster || cut_short ||
		access(BACKUP_LABEL_FILE, F_OK) == 0)
		return false;

	Assert(pg_atomic_read_u32(&shared->state) == SYNC_NOT_NEEDED);
	begin_startup_progress_phase();
	walspeed_sync_for_redo(&shared->synced);

	/*
	 * Pairs with the read of the state in walspeed_data_sync_finish():
	 * whoever sees PENDING also sees all of "synced". A checkpointer that has
	 * no latch yet will look when it enters its loop, or before its first
	 * checkpoint.
	 */
	if (!WALSPEED_FAULT(NO_DATA_SYNC))
		pg_atomic_write_membarrier_u32(&shared->state, WALSPEED_FAULT(DATA_SYNC_FAILS) ? SYNC_FAILED : SYNC_PENDING);
	checkpointer = ProcGlobal->checkpointerProc;
	if (checkpointer != INVALID_PROC_NUMBER)
		SetLatch(&GetPGProcByNumber(checkpointer)->procLatch);
	return true;
}

uint64
walspeed_data_sync_files_left(void)
{
	return pg_atomic_read_u32(&shared->state) == SYNC_PENDING ? pg_atomic_read_u64(&shared->files_left) : 0;
}

/*
 * Pairs with the read and the exchange in walspeed_data_sync_finish(). The kernel
 * reports an error only once, so another process that is syncing too must learn
 * of it from us.
 */
static void
note_failure(void)
{
	pg_atomic_write_membarrier_u32(&shared->state, SYNC_FAILED);
}

/*
 * Syncs the relations, if that is still to do, and returns only if they are
 * durable. The checkpointer calls this in its loop and before each checkpoint or
 * restartpoint, and the startup process before a promotion that skips the
 * checkpoint. Should both get here at once, both do it, which is simpler than
 * waiting and no slower.
 */
void
walspeed_data_sync_finish(void)
{
	/* Pairs with the writes in walspeed_data_sync_begin() and note_failure(). */
	uint32		seen = pg_atomic_read_membarrier_u32(&shared->state);

	if (seen == SYNC_PENDING)
	{
		WALSPEED_INJECTION_POINT("relations-not-synced");
		walspeed_sync_relations(&shared->synced, note_failure, &shared->files_left);
		WALSPEED_INJECTION_POINT("relations-synced");

		/*
		 * If anyone has noted a failure, this leaves it, and puts it in
		 * "seen".
		 */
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
