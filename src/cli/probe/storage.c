/*-------------------------------------------------------------------------
 *
 * storage.c
 *	  What the kernel says of the storage under a file.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include <dirent.h>
#include <mntent.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/string.h"
#include "walspeed/cli/probe/storage.h"
#include "walspeed/os/pmem.h"

/* Returns, in allocated memory, the file's first line that starts with "prefix", or NULL. */
static char *
find_line(const char *path, const char *prefix)
{
	FILE	   *file = fopen(path, "re");
	char	   *line;

	if (file == NULL)
		return NULL;
	while ((line = pg_get_line(file, NULL)) != NULL && strncmp(line, prefix, strlen(prefix)) != 0)
		pfree(line);
	fclose(file);
	if (line != NULL)
		pg_strip_crlf(line);
	return line;
}

/*
 * Finds the type of the file system, and whether an option turns its flushes off.
 * We look the mount up by its number, since a path misleads where one mount hides
 * another.
 */
static void
describe_mount(WalspeedStorage *storage, int fd)
{
	char text[	64];
	char	   *line;
	char	   *tail;
	int			id;

	snprintf(text, sizeof(text), "/proc/self/fdinfo/%d", fd);
	if ((line = find_line(text, "mnt_id:")) == NULL)
		return;
	id = atoi(line + strlen("mnt_id:"));
	pfree(line);

	snprintf(text, sizeof(text), "%d ", id);
	if ((line = find_line("/proc/self/mountinfo", text)) == NULL)
		return;

	/*
	 * The line ends in " - TYPE SOURCE OPTIONS". Spaces within a field are
	 * escaped, so the last space comes before the options.
	 */
	if ((tail = strstr(line, " - ")) != NULL && sscanf(tail, " - %63s", storage->file_system) == 1)
	{
		struct mntent mount = {.mnt_opts = strrchr(tail, ' ') + 1};

		storage->flushes_disabled = hasmntopt(&mount, "nobarrier") || hasmntopt(&mount, "barrier=0") ||
			hasmntopt(&mount, "volatile") || hasmntopt(&mount, "fsync=volatile");
	}
	pfree(line);
}

/* Returns -1 if the device does not say. */
static int
queue_number(const char *device, const char *name)
{
	char		value[32];

	return walspeed_device_attribute(device, name, value, sizeof(value)) ? atoi(value) : -1;
}

/* Is it built on other devices, as those of device-mapper and software RAID are? */
static bool
is_stacked(const char *device)
{
	char		path[MAXPGPATH];
	DIR		   *parts;
	const struct dirent *part;
	bool		stacked = false;

	snprintf(path, sizeof(path), "%s/partition", device);
	snprintf(path, sizeof(path), "%s/%sslaves", device, access(path, F_OK) == 0 ? "../" : "");
	if ((parts = opendir(path)) == NULL)
		return false;
	while (!stacked && (part = readdir(parts)) != NULL)
		stacked = part->d_name[0] != '.';
	closedir(parts);
	return stacked;
}

/*
 * Reads the device's properties from sysfs. They stay unknown under btrfs,
 * overlays and network file systems, whose device numbers it does not list.
 */
static void
describe_device(WalspeedStorage *storage, dev_t number)
{
	char		device[64];
	char		mode[32];
	char	   *resolved;
	int			fua;
	int			logical;
	int			physical;

	snprintf(device, sizeof(device), "/sys/dev/block/%u:%u", major(number), minor(number));
	if ((resolved = realpath(device, NULL)) == NULL)
		return;
	strlcpy(storage->device, strrchr(resolved, '/') + 1, sizeof(storage->device));
	free(resolved);
	if (strncmp(storage->device, "ram", 3) == 0 || strncmp(storage->device, "zram", 4) == 0)
		storage->in_memory = true;

	logical = queue_number(device, "logical_block_size");
	physical = queue_number(device, "physical_block_size");
	storage->logical_block = Max(logical, 0);
	storage->physical_block = Max(physical, 0);

	if (walspeed_device_writes_through(device))
		storage->volatile_cache = WALSPEED_NO;
	else if (walspeed_device_attribute(device, "write_cache", mode, sizeof(mode)) &&
			 strcmp(mode, "write back\n") == 0)
		storage->volatile_cache = WALSPEED_YES;

	/* A stacked device offers FUA even if its parts get flushes instead. */
	if (!is_stacked(device) && (fua = queue_number(device, "fua")) >= 0)
		storage->fua = walspeed_fact(fua != 0);
}

WalspeedStorage
walspeed_storage_describe(int fd)
{
	WalspeedStorage storage = {0};
	struct statfs fs;
	struct stat st;

	storage.in_memory = walspeed_pmem_is_tmpfs(fd);
	describe_mount(&storage, fd);
	if (fstatfs(fd, &fs) == 0)
		storage.file_system_block = fs.f_bsize;
	if (fstat(fd, &st) == 0)
		describe_device(&storage, st.st_dev);

	storage.dax = walspeed_pmem_is_dax(fd);
	if (storage.dax)
	{
		const char *problem = walspeed_pmem_load();

		if (problem != NULL)
			strlcpy(storage.libpmem_problem, problem, sizeof(storage.libpmem_problem));
		else
			storage.caches_persist = walspeed_fact(walspeed_pmem_caches_persist());
	}
	return storage;
}

int
walspeed_storage_requests_in_flight(const WalspeedStorage *storage)
{
	char		device[MAXPGPATH];
	char		value[64];
	int			reads;
	int			writes;

	/*
	 * Going by way of the queue gives a partition the count of its whole
	 * disk.
	 */
	snprintf(device, sizeof(device), "/sys/class/block/%s", storage->device);
	if (!walspeed_device_attribute(device, "../inflight", value, sizeof(value)) ||
		sscanf(value, "%d %d", &reads, &writes) != 2)
		return 0;
	return reads + writes;
}
