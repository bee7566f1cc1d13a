/*-------------------------------------------------------------------------
 *
 * data_sync_walk.c
 *	  Syncs part of the data directory, by file or by file system.
 *
 * recovery_init_sync_method decides, if it is set. Otherwise each file system gets
 * the way that data_sync_policy.c finds cheaper. That is asked again as files are
 * synced, since only then is the cost of one known, and only once our own data has
 * been written is it plain how much belongs to others.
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
#include "postmaster/startup.h"
#include "storage/fd.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/settings.h"
#include "walspeed/os/clock.h"
#include "walspeed/os/device.h"
#include "walspeed/replay/stats.h"
#include "walspeed/replay/writes/checkpointer_access.h"
#include "walspeed/replay/writes/data_sync_policy.h"
#include "walspeed/replay/writes/data_sync_walk.h"

/* The tree is walked up to three times, in this order. */
typedef enum SyncPass
{
	PASS_COUNT,					/* count the files, for the policy */
	PASS_START,					/* start write-back, and wait for nothing */
	PASS_FINISH,				/* fsync each file and directory */
} SyncPass;

/*
 * How a file system is being synced. CHEAPER may become SYNCFS, and that becomes
 * DONE, or BY_FILE if the call fails. Those two are final.
 */
typedef enum SyncWay
{
	WAY_BY_FILE,
	WAY_CHEAPER,				/* by file, until syncfs is cheaper */
	WAY_SYNCFS,
	WAY_DONE,					/* by syncfs */
} SyncWay;

typedef struct FileSystem
{
	dev_t		device;
	SyncWay		way;
	int64		files_left;
	int64		fsync_ns;		/* a new estimate, or 0 once it has been used */
	int			samples;
	int64		samples_ns[WALSPEED_FSYNC_SAMPLES];
} FileSystem;

typedef struct Walk
{
	SyncPass	pass;
	List	   *file_systems;
	bool		syncfs_failed;	/* the error is not reported to a second call */
	bool		incomplete;		/* something could not be examined */
	void		(*on_failure) (void);
	pg_atomic_uint64 *files_left;	/* for others to see, or NULL */
} Walk;

/* The relations, which are synced while redo runs. */
static const char *const deferred_paths[] = {"./base", "./global", "./" PG_TBLSPC_DIR};

static bool
is_deferred(const char *path)
{
	for (int i = 0; i < lengthof(deferred_paths); i++)
		if (strcmp(path, deferred_paths[i]) == 0)
			return true;
	return false;
}

/*
 * As in stock, what we may not open is not ours to sync, and redo may drop a file. Any
 * other error leaves data unsynced, unless it has gone by the last pass.
 */
static void
report_unopened(Walk *walk, const char *path)
{
	bool		not_ours = errno == EPERM || errno == EROFS || errno == ETXTBSY || errno == ELOOP || errno == ENOTDIR;

	if (errno == ENOENT || errno == EACCES)
		return;
	walk->incomplete = true;
	if (walk->pass != PASS_FINISH)
		return;
	ereport(LOG, errcode_for_file_access(), errmsg("walspeed: could not read \"%s\" to sync it: %m", path));
	if (!not_ours && walk->on_failure != NULL)
		walk->on_failure();
}

static FileSystem *
add_file_system(Walk *walk, dev_t device, SyncWay way)
{
	FileSystem *fs = palloc0_object(FileSystem);

	fs->device = device;
	fs->way = way;
	fs->fsync_ns = WALSPEED_ASSUMED_FSYNC_NS;
	walk->file_systems = lappend(walk->file_systems, fs);
	return fs;
}

/* The result lasts as long as the walk. A file system that is new to it gets its way here. */
static FileSystem *
find_file_system(Walk *walk, int fd)
{
	struct stat status;
	SyncWay		way = WAY_BY_FILE;

	if (fstat(fd, &status) != 0)
		return add_file_system(walk, 0, WAY_BY_FILE);
	foreach_ptr(FileSystem, fs, walk->file_systems)
	{
		if (fs->device == status.st_dev)
			return fs;
	}
	if (walk->syncfs_failed)
		way = WAY_BY_FILE;
	else if (recovery_init_sync_method == DATA_DIR_SYNC_METHOD_SYNCFS)
		way = WAY_SYNCFS;
	else if (walspeed_may_tune(WALSPEED_TUNE_RECOVERY_INIT_SYNC_METHOD) && walspeed_syncfs_is_reliable(fd))
		way = WAY_CHEAPER;
	return add_file_system(walk, status.st_dev, way);
}

static void
publish_files_left(const Walk *walk)
{
	int64		files = 0;

	foreach_ptr(FileSystem, fs, walk->file_systems)
	{
		/* Redo may have created files since they were counted. */
		if (fs->way == WAY_BY_FILE || fs->way == WAY_CHEAPER)
			files += Max(fs->files_left, 0);
	}
	if (walk->files_left != NULL)
		pg_atomic_write_u64(walk->files_left, files);
}

/* Syncs the whole file system that "fd" is on, if that is now the way to go. */
static void
consider_syncfs(Walk *walk, FileSystem *fs, int fd, const char *path)
{
	if (fs->way == WAY_CHEAPER && fs->fsync_ns > 0 &&
		walspeed_syncfs_is_cheaper(fs->files_left, fs->fsync_ns, walspeed_unwritten_bytes()))
		fs->way = WAY_SYNCFS;
	fs->fsync_ns = 0;
	if (fs->way != WAY_SYNCFS)
		return;

	publish_files_left(walk);
	if (!AmCheckpointerProcess())
		ereport_startup_progress("syncing data directory (syncfs), elapsed time: %ld.%02d s, current path: %s", path);

	/* The failure may be another program's. Our own files will tell. */
	fs->way = syncfs(fd) == 0 ? WAY_DONE : WAY_BY_FILE;
	walk->syncfs_failed |= fs->way != WAY_DONE;
	if (fs->way != WAY_DONE)
		ereport(LOG, errmsg("walspeed: could not sync a file system, and will sync each file: %m"));
}

static void
fsync_file(const Walk *walk, FileSystem *fs, int fd, const char *path, bool is_directory)
{
	int64		start_ns = walspeed_now_ns();

	if (pg_fsync(fd) != 0 && !(is_directory && (errno == EBADF || errno == EINVAL)))
	{
		if (walk->on_failure != NULL)
			walk->on_failure();
		walspeed_report_error(&walspeed_replay_stats->report, "could not fsync file \"%s\": %m", path);
		ereport(LOG, errcode_for_file_access(), errmsg("could not fsync file \"%s\": %m", path));
	}

	fs->files_left--;
	fs->samples_ns[fs->samples++] = walspeed_now_ns() - start_ns;
	if (fs->samples == WALSPEED_FSYNC_SAMPLES)
	{
		fs->fsync_ns = walspeed_typical_fsync_ns(fs->samples_ns);
		fs->samples = 0;
	}
}

/* Does the current pass's work for one file or directory. */
static void
visit(Walk *walk, FileSystem *fs, const char *path, bool is_directory)
{
	int			fd;

	/* Redo, and clients once the server is open, would stall until we end. */
	if (AmCheckpointerProcess())
		walspeed_checkpointer_attend();
	if (walk->pass == PASS_COUNT)
		fs->files_left++;
	if (walk->pass == PASS_COUNT || fs->way == WAY_DONE || (walk->pass == PASS_START && is_directory))
		return;
	publish_files_left(walk);
	if (!AmCheckpointerProcess())
		ereport_startup_progress("syncing data directory (fsync), elapsed time: %ld.%02d s, current path: %s", path);

	fd = OpenTransientFile(path, is_directory ? O_RDONLY : O_RDWR);
	if (fd < 0)
	{
		report_unopened(walk, path);
		return;
	}

	if (walk->pass == PASS_START)
		(void) sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
	else
		fsync_file(walk, fs, fd, path, is_directory);
	CloseTransientFile(fd);
}

static void
walk_tree(Walk *walk, const char *path)
{
	DIR		   *dir = AllocateDir(path);
	struct dirent *entry;
	FileSystem *fs;

	if (dir == NULL)
	{
		report_unopened(walk, path);
		return;
	}
	fs = find_file_system(walk, dirfd(dir));
	for (errno = 0; (entry = readdir(dir)) != NULL; errno = 0)
	{
		char		child[MAXPGPATH * 2];
		PGFileType	type;
		struct stat status;

		if (walk->pass != PASS_COUNT)
			consider_syncfs(walk, fs, dirfd(dir), path);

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
		if (type == PGFILETYPE_REG)
			visit(walk, fs, child, false);
		else if (type == PGFILETYPE_DIR && !is_deferred(child) &&
				 !(WALSPEED_FAULT(NO_WAL_SYNC) && strcmp(child, "./" XLOGDIR) == 0))
			walk_tree(walk, child);
		else if (type == PGFILETYPE_ERROR && stat(child, &status) != 0)
			report_unopened(walk, child);
	}
	if (errno != 0)
		report_unopened(walk, path);
	FreeDir(dir);
	visit(walk, fs, path, true);
}

/* Has syncfs covered everything? What we could not examine may lie elsewhere. */
static bool
all_done(const Walk *walk)
{
	foreach_ptr(FileSystem, fs, walk->file_systems)
	{
		if (fs->way != WAY_DONE)
			return false;
	}
	return walk->file_systems != NIL && !walk->incomplete;
}

static void
sync_trees(Walk *walk, const char *const *paths, int count)
{
	for (walk->pass = PASS_COUNT; walk->pass <= PASS_FINISH; walk->pass++)
	{
		for (int i = 0; i < count; i++)
			walk_tree(walk, paths[i]);
		if (all_done(walk))
			break;
	}
	walk->pass = PASS_FINISH;
}

void
walspeed_sync_for_redo(WalspeedSyncedDevices *synced)
{
	const char *top = ".";
	Walk		walk = {0};
	int			control;

	sync_trees(&walk, &top, 1);

	/*
	 * pg_control is in global/, which is deferred, but redo starts where it
	 * says.
	 */
	control = OpenTransientFile(XLOG_CONTROL_FILE, O_RDONLY);
	if (control < 0)
		report_unopened(&walk, XLOG_CONTROL_FILE);
	else
	{
		visit(&walk, find_file_system(&walk, control), XLOG_CONTROL_FILE, false);
		CloseTransientFile(control);
	}

	synced->syncfs_failed = walk.syncfs_failed;
	synced->count = 0;
	foreach_ptr(FileSystem, fs, walk.file_systems)
	{
		if (fs->way == WAY_DONE && synced->count < lengthof(synced->devices))
			synced->devices[synced->count++] = fs->device;
	}
	list_free_deep(walk.file_systems);
}

void
walspeed_sync_relations(const WalspeedSyncedDevices *synced, void (*on_failure) (void),
						pg_atomic_uint64 *files_left)
{
	Walk		walk = {.syncfs_failed = synced->syncfs_failed,.on_failure = on_failure,.files_left = files_left};

	for (int i = 0; i < synced->count; i++)
		add_file_system(&walk, synced->devices[i], WAY_DONE);
	sync_trees(&walk, deferred_paths, lengthof(deferred_paths));
	list_free_deep(walk.file_systems);
}
