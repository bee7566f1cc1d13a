/*-------------------------------------------------------------------------
 *
 * in_use.c
 *	  Keeps pg_walspeed from erasing WAL under a server.
 *
 * postmaster.pid is not enough. Its process id means nothing in another
 * container, and backends can outlive their postmaster. So a server also holds a
 * lock on pg_control, which its children inherit.
 *
 * Stock takes no such lock. It gives itself away by the segments that it has open
 * for writing, which the kernel knows of in whatever container they were opened.
 *
 * A file system without locks must not stop a start. It is left with
 * postmaster.pid, as PostgreSQL's own tools are.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/vfs.h>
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

/* The kernel refuses a read lease on a file that anybody has open for writing. */
static bool
lease_is_refused(int directory, const char *name)
{
	int			file = openat(directory, name, O_RDONLY | O_CLOEXEC);
	bool		refused;

	if (file < 0)
		return false;

	/* If a writer came while we had the lease, SIGIO would end this process. */
	(void) fcntl(file, F_SETSIG, SIGURG);
	refused = fcntl(file, F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN;
	close(file);
	return refused;
}

static bool
server_has_wal_open(void)
{
	DIR		   *directory;
	struct dirent *entry;
	struct statfs system;
	bool		found = false;

	/* NFS refuses a lease on any file that its server has not delegated. */
	if (access("postmaster.pid", F_OK) != 0 || statfs(XLOGDIR, &system) != 0 ||
		system.f_type == NFS_SUPER_MAGIC || (directory = opendir(XLOGDIR)) == NULL)
		return false;
	while (!found && (entry = readdir(directory)) != NULL)
		found = IsXLogFileName(entry->d_name) && lease_is_refused(dirfd(directory), entry->d_name);
	closedir(directory);
	return found;
}

bool
walspeed_in_use_exclusively(bool wait)
{
	long		patience = wait ? EXIT_WAIT_US : RETRY_US;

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
			if ((waited += RETRY_US) > patience)
				return false;
		}
		pg_usleep(RETRY_US);
	}
	for (long waited = 0; server_has_wal_open(); pg_usleep(RETRY_US))
		if ((waited += RETRY_US) > patience)
			return false;
	return true;
}
