/*-------------------------------------------------------------------------
 *
 * scratch.c
 *	  The one file that the probe writes.
 *
 * A file with no name cannot be left behind. But under older kernels btrfs does
 * not make such a file durable, and its flushes would look free. So one is used
 * only on file systems that are known to treat it as any other.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "walspeed/cli/probe/scratch.h"

/* The child keeps its file here for the signal handler. */
static WalspeedScratch *current;

/* Each method opens the file anew with its own flags, which takes /proc if it has no name. */
static int
create_unnamed(WalspeedScratch *scratch)
{
	struct statfs fs;
	int			fd;

	if (statfs(".", &fs) != 0 ||
		(fs.f_type != EXT4_SUPER_MAGIC && fs.f_type != XFS_SUPER_MAGIC && fs.f_type != TMPFS_MAGIC))
		return -1;
	if ((fd = open(".", O_TMPFILE | O_EXCL | O_RDWR, S_IRUSR | S_IWUSR)) < 0)
		return -1;
	snprintf(scratch->path, sizeof(scratch->path), "/proc/self/fd/%d", fd);
	if (access(scratch->path, W_OK) == 0)
		return fd;
	close(fd);
	return -1;
}

static void
remove_and_exit(SIGNAL_ARGS)
{
	walspeed_scratch_remove(current);
	_exit(EXIT_FAILURE);
}

static int
create_named(WalspeedScratch *scratch)
{
	static const int endings[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
	sigset_t	all;
	sigset_t	before;
	int			fd;

	/* No signal may come between creating the file and knowing of it. */
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &before);
	current = scratch;
	for (int i = 0; i < lengthof(endings); i++)
		pqsignal(endings[i], remove_and_exit);
	strlcpy(scratch->path, "pg_walspeed_probe.XXXXXX", sizeof(scratch->path));
	fd = mkstemp(scratch->path);
	scratch->named = fd >= 0;
	sigprocmask(SIG_SETMASK, &before, NULL);
	return fd;
}

int
walspeed_scratch_create(WalspeedScratch *scratch)
{
	int			fd;

	umask(S_IRWXG | S_IRWXO);
	fd = create_unnamed(scratch);
	return fd >= 0 ? fd : create_named(scratch);
}

void
walspeed_scratch_remove(WalspeedScratch *scratch)
{
	if (scratch->named && (unlink(scratch->path) == 0 || errno == ENOENT))
		scratch->named = false;
}
