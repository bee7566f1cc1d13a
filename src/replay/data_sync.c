/*-------------------------------------------------------------------------
 *
 * data_sync.c
 *	  Syncs the data directory after a crash, while redo runs.
 *
 * After a crash of the server alone, files may hold writes that are only in the
 * page cache, and nobody remembers which. WAL must be durable before redo derives
 * pages from it. The relations can wait, since until a checkpoint or restartpoint
 * completes, the next recovery would start at the same place. So the checkpointer
 * syncs them, before it does anything else.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "common/file_utils.h"
#include "common/relpath.h"
#include "miscadmin.h"
#include "postmaster/bgwriter.h"
#include "postmaster/startup.h"
#include "storage/fd.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "storage/procsignal.h"
#include "storage/shmem.h"
#include "walspeed/core/settings.h"
#include "walspeed/os/device.h"
#include "walspeed/replay/data_sync.h"
#include "walspeed/replay/stats.h"
#include "walspeed/seams.h"

typedef struct Walk
{
	bool		deferred;		/* over the relations, or over the rest */
	bool		start_only;		/* start write-back, and wait for nothing */
	bool		use_syncfs;
	bool		all_covered;	/* by syncfs */
	List	   *synced_devices; /* of dev_t * */
} Walk;

static const char *const deferred_paths[] = {"./base", "./global", "./" PG_TBLSPC_DIR};

typedef enum SyncState
{
	SYNC_NOT_NEEDED,
	SYNC_PENDING,
	SYNC_FAILED,
} SyncState;

static pg_atomic_uint32 *state;

/* The postmaster's: the server is restarting, and had not finished the sync. */
static bool cut_short;

static void
remember_outcome(int code, Datum arg)
{
	cut_short = pg_atomic_read_u32(state) != SYNC_NOT_NEEDED;
}

Size
walspeed_data_sync_shmem_size(void)
{
	return sizeof(pg_atomic_uint32);
}

void
walspeed_data_sync_shmem_init(void)
{
	bool		found;

	state = ShmemInitStruct("walspeed data sync", sizeof(pg_atomic_uint32), &found);
	pg_atomic_init_u32(state, SYNC_NOT_NEEDED);
	on_shmem_exit(remember_outcome, 0);
}

static bool
is_deferred(const char *path)
{
	for (int i = 0; i < lengthof(deferred_paths); i++)
		if (strcmp(path, deferred_paths[i]) == 0)
			return true;
	return false;
}

/* As in stock, what cannot be opened is not ours to sync. Redo may drop it, too. */
static void
report_unopened(const char *path)
{
	if (errno != ENOENT && errno != EACCES)
		ereport(LOG, errcode_for_file_access(), errmsg("could not open file \"%s\": %m", path));
}

static void
sync_file(const Walk *walk, const char *path, bool is_directory)
{
	int			fd;

	if (walk->start_only && is_directory)
		return;
	if (AmCheckpointerProcess())
	{
		/* Redo waits for these when it drops files. */
		AbsorbSyncRequests();
		if (ProcSignalBarrierPending)
			ProcessProcSignalBarrier();
	}
	else
		ereport_startup_progress("syncing data directory (fsync), elapsed time: %ld.%02d s, current path: %s", path);

	fd = OpenTransientFile(path, is_directory ? O_RDONLY : O_RDWR);
	if (fd < 0)
	{
		report_unopened(path);
		return;
	}

	if (walk->start_only)
		(void) sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
	else if (pg_fsync(fd) != 0 && !(is_directory && (errno == EBADF || errno == EINVAL)))
	{
		if (walk->deferred)
			pg_atomic_write_membarrier_u32(state, SYNC_FAILED);
		walspeed_report_error(&walspeed_replay_stats->report, "could not fsync file \"%s\": %m", path);
		ereport(LOG, errcode_for_file_access(), errmsg("could not fsync file \"%s\": %m", path));
	}
	CloseTransientFile(fd);
}

/* Returns whether the directory's whole file system has been synced. */
static bool
sync_file_system(Walk *walk, int fd)
{
	struct stat status;
	dev_t	   *device;

	if (!walk->use_syncfs || fstat(fd, &status) != 0)
		return false;
	foreach_ptr(dev_t, synced, walk->synced_devices)
	{
		if (*synced == status.st_dev)
			return true;
	}
	if (recovery_init_sync_method != DATA_DIR_SYNC_METHOD_SYNCFS && !walspeed_syncfs_is_reliable(fd))
		return false;

	/* The failure may be another program's. Our own files will tell. */
	if (syncfs(fd) != 0)
	{
		ereport(LOG, errmsg("walspeed: could not sync a file system, and will sync each file: %m"));
		walk->use_syncfs = false;
		return false;
	}
	device = palloc_object(dev_t);
	*device = status.st_dev;
	walk->synced_devices = lappend(walk->synced_devices, device);
	return true;
}

static void
sync_tree(Walk *walk, const char *path)
{
	DIR		   *dir = AllocateDir(path);
	struct dirent *entry;
	bool		covered;

	if (dir == NULL)
	{
		report_unopened(path);
		return;
	}
	covered = sync_file_system(walk, dirfd(dir));
	walk->all_covered &= covered;
	while ((entry = ReadDirExtended(dir, path, LOG)) != NULL)
	{
		char		child[MAXPGPATH * 2];
		PGFileType	type;

		/* Temporary files need not last, and may be in use by now. */
		if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0 ||
			strcmp(entry->d_name, PG_TEMP_FILES_DIR) == 0)
			continue;
		snprintf(child, sizeof(child), "%s/%s", path, entry->d_name);

		/*
		 * The only links that lead to our files are the WAL's and
		 * tablespaces'.
		 */
		type = get_dirent_type(child, entry, strcmp(child, "./" XLOGDIR) == 0 ||
							   strcmp(path, "./" PG_TBLSPC_DIR) == 0, DEBUG1);
		if (type == PGFILETYPE_REG && !covered)
			sync_file(walk, child, false);
		else if (type == PGFILETYPE_DIR && !is_deferred(child) &&
				 !(WALSPEED_FAULT(NO_WAL_SYNC) && strcmp(child, "./" XLOGDIR) == 0))
			sync_tree(walk, child);
	}
	FreeDir(dir);
	if (!covered)
		sync_file(walk, path, true);
}

/* Stands in for SyncDataDirectory(), unless it returns false. */
bool
walspeed_data_sync_begin(void)
{
	Walk		walk = {.start_only = true};
	ProcNumber	checkpointer;

	/*
	 * Restoring a backup, pg_control will record steps that rest on its
	 * files.
	 */
	if (!walspeed_replay_enabled || !enableFsync || !IsUnderPostmaster || cut_short ||
		access(BACKUP_LABEL_FILE, F_OK) == 0)
		return false;

	begin_startup_progress_phase();
	sync_tree(&walk, ".");
	walk.start_only = false;
	sync_tree(&walk, ".");
	sync_file(&walk, XLOG_CONTROL_FILE, false);

	if (!WALSPEED_FAULT(NO_DATA_SYNC))
		pg_atomic_write_membarrier_u32(state, WALSPEED_FAULT(DATA_SYNC_FAILS) ? SYNC_FAILED : SYNC_PENDING);
	checkpointer = ProcGlobal->checkpointerProc;
	if (checkpointer != INVALID_PROC_NUMBER)
		SetLatch(&GetPGProcByNumber(checkpointer)->procLatch);
	return true;
}

static void
sync_relations(void)
{
	Walk		walk = {.deferred = true,.all_covered = true};

	walk.use_syncfs = recovery_init_sync_method == DATA_DIR_SYNC_METHOD_SYNCFS ||
		walspeed_may_tune(WALSPEED_TUNE_RECOVERY_INIT_SYNC_METHOD);
	for (int pass = 0; pass < 2; pass++)
	{
		walk.start_only = pass == 0;
		for (int i = 0; i < lengthof(deferred_paths); i++)
			sync_tree(&walk, deferred_paths[i]);
		if (walk.all_covered)
			break;
	}
	list_free_deep(walk.synced_devices);
}

/*
 * Syncs the relations, if that is still to do. Should two processes get here at
 * once, both do it, which is simpler than waiting and no slower.
 */
void
walspeed_data_sync_finish(void)
{
	uint32		seen = pg_atomic_read_membarrier_u32(state);

	if (seen == SYNC_PENDING)
	{
		sync_relations();
		(void) pg_atomic_compare_exchange_u32(state, &seen, SYNC_NOT_NEEDED);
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
