/*-------------------------------------------------------------------------
 *
 * in_use.c
 *	  Keeps pg_walspeed from erasing WAL under a server.
 *
 * postmaster.pid is not enough. Its process id means nothing in another
 * container, and backends can outlive their postmaster. So a server also holds a
 * lock on pg_control, which its children inherit.
 *
 * A file system without locks must not stop a start. It is left with
 * postmaster.pid, as PostgreSQL's own tools are.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "access/xlog_internal.h"
#include "walspeed/commit/stale/in_use.h"

/* The processes of a server that has just crashed get this long to exit. */
#define EXIT_WAIT_US 2000000
#define RETRY_US 10000

static int	fd = -1;

void
walspeed_in_use_by_server(void)
{
	/* After a crash of a backend, the postmaster has it already. */
	if (fd >= 0 || (fd = open(XLOG_CONTROL_FILE, O_RDONLY | O_CLOEXEC)) < 0)
		return;
	while (flock(fd, LOCK_SH) != 0 && errno == EINTR)
		continue;
}

void
walspeed_in_use_release(void)
{
	if (fd >= 0)
		close(fd);
	fd = -1;
}

bool
walspeed_in_use_exclusively(bool wait)
{
	/* NFS grants this lock only to a writer. */
	fd = open(XLOG_CONTROL_FILE, (access(XLOG_CONTROL_FILE, W_OK) == 0 ? O_RDWR : O_RDONLY) | O_CLOEXEC);
	for (long waited = 0; flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;)
	{
		/*
		 * Only servers share the lock. Another pg_walspeed is worth waiting
		 * for.
		 */
		if (flock(fd, LOCK_SH | LOCK_NB) == 0)
		{
			(void) flock(fd, LOCK_UN);
			if ((waited += RETRY_US) > (wait ? EXIT_WAIT_US : RETRY_US))
				return false;
		}
		pg_usleep(RETRY_US);
	}
	return true;
}
