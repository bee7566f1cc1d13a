/*-------------------------------------------------------------------------
 *
 * file.c
 *	  Whole reads, whole writes, and syncs that "fsync = off" does not turn off.
 *
 *-------------------------------------------------------------------------
 */
#include "c.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "walspeed/os/file.h"

bool
walspeed_read_all(int fd, void *dst, Size size, uint64 offset)
{
	for (Size done = 0; done < size;)
	{
		ssize_t		count = pread(fd, (char *) dst + done, size - done, offset + done);

		if (count == 0)
			errno = ENODATA;
		if (count > 0)
			done += count;
		else if (errno != EINTR)
			return false;
	}
	return true;
}

bool
walspeed_write_all(int fd, const void *src, Size size, uint64 offset, bool durable)
{
	for (Size done = 0; done < size;)
	{
		struct iovec iov = {(char *) unconstify(void *, src) + done, size - done};
		ssize_t		count = pwritev2(fd, &iov, 1, offset + done, durable ? RWF_DSYNC : 0);

		if (count == 0)
			errno = ENOSPC;
		if (count > 0)
			done += count;
		else if (errno != EINTR)
			return false;
	}
	return true;
}

bool
walspeed_sync_path(const char *path)
{
	int			fd = open(path, O_RDONLY | O_CLOEXEC);

	/* Some file systems cannot sync a directory. */
	return fd >= 0 && walspeed_close_after(fd, fsync(fd) == 0 || errno == EINVAL);
}

bool
walspeed_sync_parent(const char *path)
{
	char		parent[MAXPGPATH];

	strlcpy(parent, path, sizeof(parent));
	get_parent_directory(parent);
	return walspeed_sync_path(parent[0] != '\0' ? parent : ".");
}

bool
walspeed_close_after(int fd, bool ok)
{
	int			save_errno = errno;

	close(fd);
	errno = save_errno;
	return ok;
}
