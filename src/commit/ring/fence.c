/*-------------------------------------------------------------------------
 *
 * fence.c
 *	  The mark of a data directory that depends on a ring.
 *
 * To ignore a ring is corruption, not just lost commits: data pages are written
 * on the strength of WAL that only the ring holds. The fence looks like a
 * replication slot with no state file, so stock refuses to start, before it has
 * changed anything. A running server ignores it, and base backups leave it out.
 * A standby's tail has a fence of the same kind.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/file_perm.h"
#include "walspeed/commit/ring/fence.h"
#include "walspeed/core/faults.h"
#include "walspeed/os/file.h"

#define FENCE_MAGIC UINT64CONST(0x434E454644505357) /* "WSPDFENC" */
#define FENCE_VERSION 1

#define STAGED_FILE "staged"

static const char ring_readme[] =
"Some of this cluster's WAL may exist only in a walspeed ring file.\n"
"DO NOT REMOVE THIS DIRECTORY: starting without that WAL corrupts the cluster.\n"
"\n"
"Start the cluster with walspeed, or run \"pg_walspeed drain -D DATADIR\".\n"
"Either copies the ring's WAL into pg_wal and removes this directory.\n"
"\"pg_walspeed status -D DATADIR\" names the ring.\n";

static pg_crc32c
fence_crc(const WalspeedFence *fence)
{
	Size		start = offsetof(WalspeedFence, token);
	pg_crc32c	crc;

	INIT_CRC32C(crc);
	COMP_CRC32C(crc, (const char *) fence + start, sizeof(*fence) - start);
	FIN_CRC32C(crc);
	return crc;
}

bool
walspeed_fence_exists(void)
{
	return access(WALSPEED_FENCE_DIR, F_OK) == 0 || errno != ENOENT;
}

bool
walspeed_fence_read(WalspeedFence *fence, WalspeedRingProblem *problem)
{
	const char *path = WALSPEED_FENCE_DIR "/ring";
	int			fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0 || !walspeed_close_after(fd, walspeed_read_all(fd, fence, sizeof(*fence), 0)))
		return walspeed_ring_fail(problem,
								  errno == ENOENT || errno == ENODATA ? WALSPEED_RING_MISSING : WALSPEED_RING_IO_ERROR,
								  "could not read file \"%s\", which names the ring: %m", path);
	if (fence->magic == FENCE_MAGIC && fence->version > FENCE_VERSION)
		return walspeed_ring_fail(problem, WALSPEED_RING_TOO_NEW,
								  "file \"%s\" has format version %u, and this release reads up to %d",
								  path, fence->version, FENCE_VERSION);
	if (fence->magic != FENCE_MAGIC || !EQ_CRC32C(fence->crc, fence_crc(fence)) ||
		fence->path[sizeof(fence->path) - 1] != '\0' || strchr(fence->path, '/') == NULL ||
		fence->directory[sizeof(fence->directory) - 1] != '\0')
		return walspeed_ring_fail(problem, WALSPEED_RING_MISSING,
								  "file \"%s\", which names the ring, is corrupt", path);
	return true;
}

static bool
write_file(const char *directory, const char *name, const void *content, Size size)
{
	char		path[MAXPGPATH];
	int			fd;

	snprintf(path, sizeof(path), "%s/%s", directory, name);
	fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, pg_file_create_mode);
	return fd >= 0 &&
		walspeed_close_after(fd, walspeed_write_all(fd, content, size, 0, false) &&
							 (WALSPEED_FAULT(NO_FENCE_FLUSH) || fsync(fd) == 0));
}

static bool
sync_directory(const char *path)
{
	return WALSPEED_FAULT(NO_FENCE_FLUSH) || walspeed_sync_path(path);
}

/* PostgreSQL removes a directory with this ending when it starts. */
static void
temporary_path(char *temporary, const char *path)
{
	snprintf(temporary, MAXPGPATH, "%s.tmp", path);
}

static void
remove_directory(const char *path)
{
	DIR		   *directory = opendir(path);
	const struct dirent *entry;

	if (directory == NULL)
		return;
	while ((entry = readdir(directory)) != NULL)
		(void) unlinkat(dirfd(directory), entry->d_name, 0);
	closedir(directory);
	rmdir(path);
}

bool
walspeed_fence_raise(const char *fence, const char *name, const void *content, Size size, const char *readme,
					 WalspeedRingProblem *problem)
{
	char		temporary[MAXPGPATH];

	temporary_path(temporary, fence);
	remove_directory(temporary);
	if (mkdir(temporary, pg_dir_create_mode) == 0 &&
		write_file(temporary, name, content, size) &&
		write_file(temporary, "README", readme, strlen(readme)) &&
		sync_directory(temporary) &&
		rename(temporary, fence) == 0 && sync_directory("pg_replslot"))
		return true;
	walspeed_ring_fail(problem, WALSPEED_RING_IO_ERROR, "could not create directory \"%s\": %m", fence);
	remove_directory(temporary);
	return false;
}

bool
walspeed_fence_add(const char *fence, const char *name, const void *content, Size size,
				   WalspeedRingProblem *problem)
{
	char		staged[MAXPGPATH];
	char		path[MAXPGPATH];

	snprintf(staged, sizeof(staged), "%s/" STAGED_FILE, fence);
	snprintf(path, sizeof(path), "%s/%s", fence, name);
	return (write_file(fence, STAGED_FILE, content, size) && rename(staged, path) == 0 && sync_directory(fence)) ||
		walspeed_ring_fail(problem, WALSPEED_RING_IO_ERROR, "could not create file \"%s\": %m", path);
}

bool
walspeed_fence_lift(const char *fence, WalspeedRingProblem *problem)
{
	char		temporary[MAXPGPATH];

	temporary_path(temporary, fence);
	remove_directory(temporary);
	if ((rename(fence, temporary) != 0 && errno != ENOENT) || !sync_directory("pg_replslot"))
		return walspeed_ring_fail(problem, WALSPEED_RING_IO_ERROR, "could not remove directory \"%s\": %m", fence);
	remove_directory(temporary);
	return true;
}

bool
walspeed_fence_create(const WalspeedRingToken *token, const char *path, const char *directory,
					  WalspeedRingProblem *problem)
{
	WalspeedFence fence = {.magic = FENCE_MAGIC,.version = FENCE_VERSION,.token = *token};

	strlcpy(fence.path, path, sizeof(fence.path));
	strlcpy(fence.directory, directory, sizeof(fence.directory));
	fence.crc = fence_crc(&fence);
	return walspeed_fence_raise(WALSPEED_FENCE_DIR, "ring", &fence, sizeof(fence), ring_readme, problem);
}

bool
walspeed_fence_remove(WalspeedRingProblem *problem)
{
	return walspeed_fence_lift(WALSPEED_FENCE_DIR, problem);
}
