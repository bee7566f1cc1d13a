/*-------------------------------------------------------------------------
 *
 * sync_method.c
 *	  The ways to make a write durable, and their cost on a device.
 *
 *-------------------------------------------------------------------------
 */
#include "c.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/file_utils.h"
#include "walspeed/os/clock.h"
#include "walspeed/os/sync_method.h"

const char *
walspeed_sync_name(WalspeedSync sync)
{
	static const char *const names[] = {
		[WALSPEED_SYNC_NONE] = "none",
		[WALSPEED_SYNC_FSYNC] = "fsync",
		[WALSPEED_SYNC_FDATASYNC] = "fdatasync",
		[WALSPEED_SYNC_OPEN_SYNC] = "open_sync",
		[WALSPEED_SYNC_OPEN_DATASYNC] = "open_datasync",
		[WALSPEED_SYNC_OPEN_DIRECT] = "open_direct",
		[WALSPEED_SYNC_MSYNC] = "msync",
		[WALSPEED_SYNC_CACHE_FLUSH] = "cache_flush",
	};

	return names[sync];
}

int
walspeed_method_open_flags(WalspeedMethod method)
{
	return O_RDWR | O_CLOEXEC |
		(method.direct ? O_DIRECT : 0) |
		(method.sync == WALSPEED_SYNC_OPEN_SYNC ? O_SYNC : 0) |
		(method.sync == WALSPEED_SYNC_OPEN_DATASYNC ? O_DSYNC : 0);
}

/*
 * The unit in which to write. Through the page cache, the kernel writes whole
 * pages back in any case.
 */
uint32
walspeed_method_block_size(WalspeedMethod method, const WalspeedDevice *device)
{
	return method.direct ? device->block_size : WALSPEED_DEFAULT_BLOCK_SIZE;
}

/*
 * Makes earlier writes durable, if the method did not do so as it wrote.
 * Returns 0, or -1 with errno set. The caller must not try again after a
 * failure, since the kernel may have dropped the data. An interrupted call has
 * not failed.
 */
int
walspeed_sync_flush(WalspeedSync sync, int fd)
{
	int			rc;

	if (!walspeed_sync_is_separate(sync))
		return 0;
	do
		rc = sync == WALSPEED_SYNC_FSYNC ? fsync(fd) : fdatasync(fd);
	while (rc != 0 && errno == EINTR);
	return rc;
}

/* Returns the time of one durable write of zeros, or -1 with errno set. */
int64
walspeed_method_time(const char *path, WalspeedMethod method, size_t size, off_t offset)
{
	int			fd = open(path, walspeed_method_open_flags(method));
	int64		start = walspeed_now_ns();
	int64		elapsed = -1;
	int			save_errno;

	if (fd < 0)
		return -1;
	if (pg_pwrite_zeros(fd, size, offset) >= 0 && walspeed_sync_flush(method.sync, fd) == 0)
		elapsed = walspeed_now_ns() - start;
	save_errno = errno;
	close(fd);
	errno = save_errno;
	return elapsed;
}
