/*-------------------------------------------------------------------------
 *
 * salvage.c
 *	  Keeps a copy of stale records before they are erased.
 *
 * Usually they are the unacknowledged tail of a crash. But damage near the end of
 * WAL cannot always be proven, and then they are commits that an expert could
 * salvage.
 *
 * The copies have the names, size and offsets of the segments, so that pg_waldump
 * reads them. They are sparse: only the first page of the first one, which
 * identifies the cluster, and the pages in question take space.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "access/xlog_internal.h"
#include "common/file_perm.h"
#include "common/file_utils.h"
#include "utils/memutils.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/stale/salvage.h"
#include "walspeed/commit/stale/segment_file.h"
#include "walspeed/core/faults.h"
#include "walspeed/os/file.h"

/* Backup tools, stock's among them, leave out whatever is named like a temporary file. */
#define ROUTINE_PREFIX PG_TEMP_FILE_PREFIX ".stale."
#define GIVEN_UP_PREFIX PG_TEMP_FILE_PREFIX ".given-up."

/* Where a copy is made. Its name is a routine one, so that it expires if a crash leaves it. */
#define UNFINISHED_DIR WALSPEED_SALVAGE_DIR "/" ROUTINE_PREFIX "unfinished"

#define MAX_ROUTINE_COPIES 4
#define MAX_ROUTINE_AGE_S (7 * 24 * 60 * 60)

#define MEGABYTE (1024 * 1024)

/* A copy leaves this much free, and two segments, for the start that follows. */
#define RESERVE_BYTES (16 * MEGABYTE)

/* Gives the oldest routine copy, and returns how many there are. */
static int
find_oldest(char *oldest, time_t *made)
{
	DIR		   *directory = opendir(WALSPEED_SALVAGE_DIR);
	struct dirent *entry;
	struct timespec earliest = {0};
	int			count = 0;

	if (directory == NULL)
		return 0;
	while ((entry = readdir(directory)) != NULL)
	{
		struct stat st;

		if (strncmp(entry->d_name, ROUTINE_PREFIX, strlen(ROUTINE_PREFIX)) != 0 ||
			fstatat(dirfd(directory), entry->d_name, &st, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISDIR(st.st_mode))
			continue;
		if (count++ == 0 || st.st_mtim.tv_sec < earliest.tv_sec ||
			(st.st_mtim.tv_sec == earliest.tv_sec && st.st_mtim.tv_nsec < earliest.tv_nsec))
		{
			earliest = st.st_mtim;
			snprintf(oldest, MAXPGPATH, WALSPEED_SALVAGE_DIR "/%s", entry->d_name);
		}
	}
	closedir(directory);
	*made = earliest.tv_sec;
	return count;
}

void
walspeed_salvage_expire(void)
{
	char		oldest[MAXPGPATH];
	time_t		made;
	int			count;

	while ((count = find_oldest(oldest, &made)) > 0 && (count > MAX_ROUTINE_COPIES || made < time(NULL) - MAX_ROUTINE_AGE_S))
		if (!rmtree(oldest, true))
			break;
}

static bool
sync_directory(const char *path)
{
	return WALSPEED_FAULT(NO_SALVAGE_FLUSH) || walspeed_sync_path(path);
}

bool
walspeed_salvage_make_home(void)
{
	return (mkdir(WALSPEED_SALVAGE_DIR, pg_dir_create_mode) == 0 || errno == EEXIST) && sync_directory(".");
}

/* Returns NULL, or why a copy of that size must not be made. */
static char *
check_room(uint64 size, uint32 segment_size)
{
	uint64		needed = size + RESERVE_BYTES + 2 * (uint64) segment_size;
	struct statvfs volume;

	if (statvfs(WALSPEED_SALVAGE_DIR, &volume) != 0 && statvfs(".", &volume) != 0)
		return psprintf("could not find the free space in the data directory: %m");
	if ((uint64) volume.f_bavail * volume.f_frsize >= needed)
		return NULL;
	return psprintf("\"%s\" needs %" PRIu64 " MB of free space, and has %" PRIu64 " MB", WALSPEED_SALVAGE_DIR,
					needed / MEGABYTE + 1, (uint64) volume.f_bavail * volume.f_frsize / MEGABYTE);
}

/* Copies the segment's first page and the range, but for pages that are empty or unreadable. */
static bool
copy_pages(const WalspeedSegmentFile *source, const WalspeedSegmentFile *copy, XLogRecPtr from, XLogRecPtr upto)
{
	PGAlignedXLogBlock page;

	for (XLogRecPtr at = walspeed_round_down(from, source->size); at < upto; at = Max(at + XLOG_BLCKSZ, from))
		if (walspeed_segment_file_read(source, page.data, at, XLOG_BLCKSZ) &&
			!pg_memory_is_all_zeros(page.data, XLOG_BLCKSZ) &&
			!walspeed_segment_file_write(copy, page.data, at, XLOG_BLCKSZ))
			return false;
	return ftruncate(copy->fd, copy->size) == 0 && (WALSPEED_FAULT(NO_SALVAGE_FLUSH) || fsync(copy->fd) == 0);
}

static bool
copy_range(const char *directory, const WalspeedWalEnd *wal, XLogRecPtr from, XLogRecPtr upto)
{
	for (; from < upto; from = walspeed_unit_end(from, wal->segment_size))
	{
		XLogRecPtr	to = Min(upto, walspeed_unit_end(from, wal->segment_size));
		WalspeedSegmentFile source;
		WalspeedSegmentFile copy;

		if (!walspeed_segment_file_open(&source, XLOGDIR, wal, from, O_RDONLY))
		{
			if (errno != ENOENT)
				return false;
		}
		else if (!walspeed_close_after(source.fd,
									   walspeed_segment_file_open(&copy, directory, wal, from, O_WRONLY | O_CREAT | O_EXCL) &&
									   walspeed_close_after(copy.fd, copy_pages(&source, &copy, from, to))))
			return false;
	}
	return sync_directory(directory);
}

static char *
name_copy(const char *prefix, const WalspeedWalEnd *wal, int attempt)
{
	return psprintf(WALSPEED_SALVAGE_DIR "/%s%08X_%08X%08X_%d", prefix, wal->tli, LSN_FORMAT_ARGS(wal->end), attempt);
}

static void
remove_unfinished(void)
{
	if (access(UNFINISHED_DIR, F_OK) == 0)
		(void) rmtree(UNFINISHED_DIR, true);
}

char *
walspeed_salvage(const WalspeedSurvey *survey, WalspeedSalvageKind kind, char **failure)
{
	const WalspeedWalEnd *wal = &survey->wal;
	XLogRecPtr	from = wal->last_record ? wal->last_record : wal->next_record;
	bool		had_home = access(WALSPEED_SALVAGE_DIR, F_OK) == 0;
	int			attempt = 1;
	char	   *directory;

	if (kind == WALSPEED_SALVAGE_GIVEN_UP)
	{
		while (access(directory = name_copy(GIVEN_UP_PREFIX, wal, attempt), F_OK) == 0)
			attempt++;
	}
	else
	{
		/*
		 * An earlier try of this start may have made the copy, and then have
		 * erased some of the records. Its copy is the better one.
		 */
		if (access(directory = name_copy(ROUTINE_PREFIX, wal, attempt), F_OK) == 0)
			return directory;

		/* The record that was cut short can be a gigabyte long. */
		from = Max(from, wal->end - Min(wal->end, WALSPEED_MAX_WRITE_AHEAD));
	}
	from = walspeed_round_down(from, XLOG_BLCKSZ);

	remove_unfinished();
	if ((*failure = check_room(survey->stale_upto - from, wal->segment_size)) != NULL)
		return NULL;
	if (walspeed_salvage_make_home() && mkdir(UNFINISHED_DIR, pg_dir_create_mode) == 0 &&
		copy_range(UNFINISHED_DIR, wal, from, survey->stale_upto) &&
		rename(UNFINISHED_DIR, directory) == 0 && sync_directory(WALSPEED_SALVAGE_DIR))
		return directory;

	*failure = psprintf("could not copy WAL to \"%s\": %m", directory);
	remove_unfinished();
	if (!had_home)
		(void) rmdir(WALSPEED_SALVAGE_DIR);
	return NULL;
}
