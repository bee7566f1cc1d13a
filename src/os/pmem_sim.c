/*-------------------------------------------------------------------------
 *
 * pmem_sim.c
 *	  Records, in test builds, what a power cut would surely leave.
 *
 * Each tracked file on tmpfs has a shadow, named by its inode number. A cache
 * line reaches the shadow at the next store fence of a process that has
 * flushed it. To cut the power, a test kills the server and takes each line
 * that differs from the one or the other. See docs/internals/testing.md.
 *
 *-------------------------------------------------------------------------
 */
#include "c.h"

#include "walspeed/os/pmem_sim.h"

#ifdef USE_INJECTION_POINTS

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "walspeed/os/clock.h"

#define MAX_STORE_FENCE_US 1000

char	   *walspeed_pmem_sim_directory;

/*
 * What this process has flushed since its last store fence. Forgetting a range
 * only makes a cut harsher.
 */
static struct
{
	const WalspeedMapping *mapping;
	Size		from;
	Size		upto;
}			pending[8];
static int	npending;

static bool
enabled(void)
{
	return walspeed_pmem_sim_directory != NULL && walspeed_pmem_sim_directory[0] != '\0';
}

static void
require(bool ok)
{
	if (ok)
		return;
	fprintf(stderr, "walspeed: the persistent-memory simulator failed in \"%s\": %m\n",
			walspeed_pmem_sim_directory);
	abort();
}

static void
shadow_path(char *path, int fd, const char *suffix)
{
	struct stat st;

	require(fstat(fd, &st) == 0);
	snprintf(path, MAXPGPATH, "%s/%" PRIu64 "%s", walspeed_pmem_sim_directory, (uint64) st.st_ino, suffix);
}

/* Returns -1 if the file is not tracked. */
static int
open_shadow(int fd)
{
	char		path[MAXPGPATH];

	if (!enabled())
		return -1;
	shadow_path(path, fd, "");
	return open(path, O_WRONLY | O_CLOEXEC);
}

static void
copy_range(int fd, int shadow_fd, uint64 offset, uint64 upto)
{
	char		buffer[32 * 1024];
	ssize_t		count;

	for (; offset < upto; offset += count)
	{
		count = pread(fd, buffer, Min(sizeof(buffer), upto - offset), offset);
		if (count == 0)
			break;
		require(count > 0 && pwrite(shadow_fd, buffer, count, offset) == count);
	}
}

void
walspeed_pmem_sim_reset(void)
{
	DIR		   *dir;
	const struct dirent *entry;

	if (!enabled())
		return;
	require((dir = opendir(walspeed_pmem_sim_directory)) != NULL);
	while ((entry = readdir(dir)) != NULL)
		if (isdigit((unsigned char) entry->d_name[0]))
			require(unlinkat(dirfd(dir), entry->d_name, 0) == 0);
	closedir(dir);
}

void
walspeed_pmem_sim_track(int fd)
{
	char		path[MAXPGPATH];
	char		tmppath[MAXPGPATH];
	int			shadow_fd;

	if (!enabled() || !walspeed_pmem_is_tmpfs(fd))
		return;
	shadow_path(path, fd, "");
	shadow_path(tmppath, fd, ".tmp");
	require((shadow_fd = open(tmppath, O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR)) >= 0);
	copy_range(fd, shadow_fd, 0, PG_UINT64_MAX);
	require(close(shadow_fd) == 0 && rename(tmppath, path) == 0);
}

void
walspeed_pmem_sim_synced(int fd, uint64 offset, uint64 size)
{
	int			shadow_fd = open_shadow(fd);

	if (shadow_fd < 0)
		return;
	copy_range(fd, shadow_fd, offset, offset + size);
	close(shadow_fd);
}

void
walspeed_pmem_sim_mapped(WalspeedMapping *mapping, int fd)
{
	mapping->shadow_fd = open_shadow(fd);
}

void
walspeed_pmem_sim_unmapped(const WalspeedMapping *mapping)
{
	npending = 0;
	if (mapping->shadow_fd >= 0)
		close(mapping->shadow_fd);
}

void
walspeed_pmem_sim_flushed(const WalspeedMapping *mapping, const char *start, Size size)
{
	if (mapping->shadow_fd < 0 || npending == lengthof(pending))
		return;
	pending[npending].mapping = mapping;
	pending[npending].from = TYPEALIGN_DOWN(WALSPEED_CACHE_LINE, start - mapping->base);
	pending[npending].upto = TYPEALIGN(WALSPEED_CACHE_LINE, start + size - mapping->base);
	npending++;
}

/* The kernel copies under the shadow's lock, so an older image of a line never lands last. */
void
walspeed_pmem_sim_store_fenced(void)
{
	/*
	 * Slow and uneven, so that cuts fall within store fences, and one
	 * overtakes another.
	 */
	if (npending > 0)
		pg_usleep(walspeed_now_ns() % MAX_STORE_FENCE_US);

	for (int i = 0; i < npending; i++)
	{
		const WalspeedMapping *mapping = pending[i].mapping;
		ssize_t		size = pending[i].upto - pending[i].from;

		require(pwrite(mapping->shadow_fd, mapping->base + pending[i].from, size,
					   mapping->offset + pending[i].from) == size);
	}
	npending = 0;
}

#endif							/* USE_INJECTION_POINTS */
