/*-------------------------------------------------------------------------
 *
 * device.c
 *	  What the file system and the device under a file promise.
 *
 * Whatever cannot be found out counts as unsafe.
 *
 *-------------------------------------------------------------------------
 */
#include "c.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "walspeed/os/device.h"

#define EXTENTS_PER_CALL 64

/* The kernel counts in these, whatever the device's own sectors. */
#define SECTOR_BYTES 512

/* Reads the first line of a queue attribute; a partition has its disk's. */
bool
walspeed_device_attribute(const char *device, const char *name, char *value, size_t size)
{
	char		path[MAXPGPATH];
	FILE	   *file;
	bool		ok;

	snprintf(path, sizeof(path), "%s/partition", device);
	snprintf(path, sizeof(path), "%s/%squeue/%s",
			 device, access(path, F_OK) == 0 ? "../" : "", name);
	file = fopen(path, "re");
	if (file == NULL)
		return false;
	ok = fgets(value, size, file) != NULL;
	fclose(file);
	return ok;
}

/* True if the device, and every device that it is built on, says so. */
bool
walspeed_device_writes_through(const char *device)
{
	char		path[MAXPGPATH];
	char		mode[32];
	bool		through = true;
	DIR		   *parts;
	const struct dirent *part;

	if (!walspeed_device_attribute(device, "write_cache", mode, sizeof(mode)) ||
		strcmp(mode, "write through\n") != 0)
		return false;

	snprintf(path, sizeof(path), "%s/slaves", device);
	parts = opendir(path);
	if (parts == NULL)
		return errno == ENOENT;
	while (through && (part = readdir(parts)) != NULL)
	{
		if (part->d_name[0] == '.')
			continue;
		snprintf(path, sizeof(path), "/sys/class/block/%s", part->d_name);
		through = walspeed_device_writes_through(path);
	}
	closedir(parts);
	return through;
}

/* Returns why an overwrite might not land on the old block of this device. */
static const char *
why_not_in_place(int fd, const struct statx *st)
{
	struct fsxattr attributes;

	if (st->stx_attributes & STATX_ATTR_DAX)
		return "the file system is mounted for direct access (DAX)";
	if (ioctl(fd, FS_IOC_FSGETXATTR, &attributes) != 0 ||
		(attributes.fsx_xflags & FS_XFLAG_REALTIME))
		return "the file system may keep data on another device";

	/* "cp" can make a segment copy-on-write at any time. */
	if (ioctl(fd, FICLONE, fd) == 0 || errno != EOPNOTSUPP)
		return "the file system has reflinks, so it may copy on write";
	return NULL;
}

/* The alignment that O_DIRECT demands: 0 if it is refused, -1 if unknown. */
static int
direct_alignment(int fd, const struct statx *st)
{
	int			flags = fcntl(fd, F_GETFL);

	if (fcntl(fd, F_SETFL, flags | O_DIRECT) != 0)
		return 0;
	(void) fcntl(fd, F_SETFL, flags);

#ifdef STATX_DIOALIGN
	/* This reveals file systems that accept the flag and buffer all the same. */
	if (st->stx_mask & STATX_DIOALIGN)
		return Max(st->stx_dio_offset_align, st->stx_dio_mem_align);
#endif
	return -1;
}

/* A release that cannot be read counts as old. */
static bool
release_is_at_least(const char *release, int wanted_major, int wanted_minor)
{
	int			major;
	int			minor;

	return sscanf(release, "%d.%d", &major, &minor) == 2 &&
		(major > wanted_major || (major == wanted_major && minor >= wanted_minor));
}

/*
 * ext4 and XFS used to hold a file's lock exclusively for the whole of any
 * direct write that did not begin and end on their own blocks. Each later
 * learned to share the lock if the write only overwrites. A vendor may have
 * brought that to an older release, where we then write more than we need.
 */
bool
walspeed_partial_blocks_overlap(uint32 fs_magic, const char *release)
{
	return (fs_magic == EXT4_SUPER_MAGIC && release_is_at_least(release, 6, 5)) ||
		(fs_magic == XFS_SUPER_MAGIC && release_is_at_least(release, 5, 12));
}

WalspeedDevice
walspeed_device_inspect(int fd)
{
	WalspeedDevice result = {.block_size = WALSPEED_DEFAULT_BLOCK_SIZE};
	unsigned int mask = STATX_BASIC_STATS;
	struct statx st;
	struct statfs fs;
	struct utsname system;
	char		device[64];
	char		value[32];
	int			alignment;
	bool		known_fs;

#ifdef STATX_DIOALIGN
	mask |= STATX_DIOALIGN;
#endif
	if (statx(fd, "", AT_EMPTY_PATH, mask, &st) != 0 || fstatfs(fd, &fs) != 0 || uname(&system) != 0)
	{
		result.needs_flush = "the file system could not be examined";
		return result;
	}
	snprintf(device, sizeof(device), "/sys/dev/block/%u:%u", st.stx_dev_major, st.stx_dev_minor);
	known_fs = fs.f_type == EXT4_SUPER_MAGIC || fs.f_type == XFS_SUPER_MAGIC;
	result.overlaps_flushes = known_fs;
	alignment = direct_alignment(fd, &st);
	result.direct_io = alignment != 0;

	/*
	 * Below the physical block, the device would read and rewrite neighbours.
	 * Other file systems may do the same below their own block.
	 */
	if (walspeed_device_attribute(device, "physical_block_size", value, sizeof(value)))
		result.block_size = Max(atoi(value), known_fs ? 512 : WALSPEED_DEFAULT_BLOCK_SIZE);
	result.block_size = Max((int) result.block_size, alignment);

	/*
	 * Smaller writes would wait for one another in the kernel. That has to be
	 * borne if the file system's block is larger than a WAL page.
	 */
	if (known_fs && fs.f_bsize <= XLOG_BLCKSZ && !walspeed_partial_blocks_overlap(fs.f_type, system.release))
		result.block_size = Max(result.block_size, fs.f_bsize);

	if (!result.direct_io)
		result.needs_flush = "the file system refuses O_DIRECT";
	else if (!known_fs)
		result.needs_flush = "only ext4 and XFS are known to overwrite in place";
	else if (!walspeed_device_writes_through(device))
		result.needs_flush = "the device has a volatile write cache, or does not say";
	else if (alignment < 0)
		result.needs_flush = "the kernel does not say whether O_DIRECT bypasses its cache";
	else
		result.needs_flush = why_not_in_place(fd, &st);

	if (result.direct_io && result.block_size > XLOG_BLCKSZ)
	{
		result.direct_io = false;
		result.needs_flush = "the device's blocks are larger than a WAL page";
	}
	return result;
}

bool
walspeed_device_totals(const char *path, WalspeedDeviceTotals *totals)
{
	/*
	 * The fields of a device's "stat" that we use. Linux 5.5 added the last
	 * two.
	 */
	enum
	{
		READS = 0, SECTORS_READ = 2, WRITES = 4, SECTORS_WRITTEN = 6, BUSY_MS = 9, FLUSHES = 15, FLUSH_MS, FIELDS
	};
	double		field[FIELDS] = {0};
	int			found = 0;
	char		name[64];
	struct stat st;
	FILE	   *file;

	if (stat(path, &st) != 0)
		return false;
	snprintf(name, sizeof(name), "/sys/dev/block/%u:%u/stat", major(st.st_dev), minor(st.st_dev));
	file = fopen(name, "re");
	if (file == NULL)
		return false;
	while (found < FIELDS && fscanf(file, "%lf", &field[found]) == 1)
		found++;
	fclose(file);

	totals->busy_s = field[BUSY_MS] / 1000;
	totals->requests = field[READS] + field[WRITES];
	totals->bytes = (field[SECTORS_READ] + field[SECTORS_WRITTEN]) * SECTOR_BYTES;
	totals->writes = field[WRITES];
	totals->bytes_written = field[SECTORS_WRITTEN] * SECTOR_BYTES;
	totals->flushes = field[FLUSHES];
	totals->flush_s = field[FLUSH_MS] / 1000;
	return found > BUSY_MS;
}

int64
walspeed_unwritten_bytes(void)
{
	FILE	   *file = fopen("/proc/meminfo", "re");
	char		line[128];
	int64		total = 0;
	int			found = 0;

	if (file == NULL)
		return -1;
	while (fgets(line, sizeof(line), file) != NULL)
	{
		long long	kb;

		if (sscanf(line, "Dirty: %lld", &kb) == 1 || sscanf(line, "Writeback: %lld", &kb) == 1)
		{
			total += kb * 1024;
			found++;
		}
	}
	fclose(file);
	return found == 2 ? total : -1;
}

bool
walspeed_syncfs_is_reliable(int fd)
{
	struct statfs fs;
	struct utsname system;

	/* Before Linux 5.8 it reported no errors. */
	return fstatfs(fd, &fs) == 0 && (fs.f_type == EXT4_SUPER_MAGIC || fs.f_type == XFS_SUPER_MAGIC) &&
		uname(&system) == 0 && release_is_at_least(system.release, 5, 8);
}

/*
 * Finds every flag that FIEMAP gives to an extent in the first "size" bytes,
 * and FIEMAP_EXTENT_UNKNOWN for a hole, or if the kernel does not answer.
 */
static uint32
extent_flags(int fd, uint64 size)
{
	union
	{
		struct fiemap map;
		char		space[sizeof(struct fiemap) + EXTENTS_PER_CALL * sizeof(struct fiemap_extent)];
	}			request;
	uint64		covered = 0;
	uint32		flags = 0;

	while (covered < size)
	{
		memset(&request, 0, sizeof(request));
		request.map.fm_start = covered;
		request.map.fm_length = size - covered;
		request.map.fm_extent_count = EXTENTS_PER_CALL;
		if (ioctl(fd, FS_IOC_FIEMAP, &request.map) != 0 || request.map.fm_mapped_extents == 0)
			return flags | FIEMAP_EXTENT_UNKNOWN;

		for (uint32 i = 0; i < request.map.fm_mapped_extents; i++)
		{
			const struct fiemap_extent *extent = &request.map.fm_extents[i];

			flags |= extent->fe_flags | (extent->fe_logical > covered ? FIEMAP_EXTENT_UNKNOWN : 0);
			covered = extent->fe_logical + extent->fe_length;
		}
	}
	return flags;
}

bool
walspeed_file_overwrites_in_place(int fd, uint64 size)
{
	/* Any other flag means a hole, or an unwritten, delayed or shared extent. */
	return (extent_flags(fd, size) & ~(FIEMAP_EXTENT_LAST | FIEMAP_EXTENT_MERGED)) == 0;
}

/*
 * XFS marks both files of a reflink, and keeps the mark when the other file has
 * gone. While a file has it, a direct write of part of a block silently goes
 * through the page cache, under an exclusive lock. No call shows the mark.
 * A request to unshare any range removes it, if no block of the file is shared.
 *
 * Recent kernels silently keep the mark if their periodic write-back has not
 * visited the file since its last buffered write, which takes about half a minute.
 * A later call then removes it.
 */
bool
walspeed_file_shed_reflinks(int fd, uint64 size)
{
	struct statfs fs;

	if (fstatfs(fd, &fs) != 0 || fs.f_type != XFS_SUPER_MAGIC)
		return true;
	if (extent_flags(fd, size) & FIEMAP_EXTENT_SHARED)
		return false;

	/* A kernel that lacks this call lacks reflinks too. */
	return fallocate(fd, FALLOC_FL_UNSHARE_RANGE, 0, 1) == 0 || errno == EOPNOTSUPP;
}
