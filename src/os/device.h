/*-------------------------------------------------------------------------
 *
 * device.h
 *	  What the file system and the device under a file promise.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_DEVICE_H
#define WALSPEED_DEVICE_H

/* The unit of buffered writes, and of direct ones where nothing better is known. */
#define WALSPEED_DEFAULT_BLOCK_SIZE 4096

typedef struct WalspeedDevice
{
	bool		direct_io;		/* O_DIRECT works */
	uint32		block_size;		/* the smallest direct write that stands alone */
	bool		overlaps_flushes;	/* each of several at once reports its own
									 * failure */
	const char *needs_flush;	/* why O_DIRECT alone is not durable, or NULL */
} WalspeedDevice;

/*
 * "fd" is an empty scratch file, open for reading and writing. The text in the
 * result is constant.
 */
extern WalspeedDevice walspeed_device_inspect(int fd);

/*
 * Can direct writes of less than the file system's block be in flight together?
 * The arguments are statfs()'s f_type and uname()'s release.
 */
extern bool walspeed_partial_blocks_overlap(uint32 fs_magic, const char *release);

/* "device" is a block device's directory in sysfs. */
extern bool walspeed_device_attribute(const char *device, const char *name, char *value, size_t size);
extern bool walspeed_device_writes_through(const char *device);

/* What a block device has done since the machine was booted. */
typedef struct WalspeedDeviceTotals
{
	double		busy_s;			/* with any request in flight */
	double		requests;		/* reads and writes */
	double		bytes;
	double		writes;
	double		bytes_written;
	double		flushes;		/* 0 if the kernel does not count them */
	double		flush_s;
} WalspeedDeviceTotals;

/* Fails if the file is not on one block device, as under btrfs or NFS. */
extern bool walspeed_device_totals(const char *path, WalspeedDeviceTotals *totals);

/*
 * Returns what the page cache has yet to write, or -1. This covers all file
 * systems, as the kernel has no public figure for one.
 */
extern int64 walspeed_unwritten_bytes(void);

/* Does syncfs() here cover every file, and report a failed write? */
extern bool walspeed_syncfs_is_reliable(int fd);

/*
 * Can all of the file be overwritten with no change to its metadata? If not, a
 * direct write is not durable without a flush, whatever the device.
 */
extern bool walspeed_file_overwrites_in_place(int fd, uint64 size);

/*
 * On XFS, makes a file that was once reflinked as quick to overwrite as any
 * other. Returns false if it is known to stay slow, as when it shares blocks with
 * a copy. Its contents do not change. "fd" must be open for writing.
 */
extern bool walspeed_file_shed_reflinks(int fd, uint64 size);

#endif							/* WALSPEED_DEVICE_H */
