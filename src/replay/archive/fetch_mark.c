/*-------------------------------------------------------------------------
 *
 * fetch_mark.c
 *	  A file that tells a later start of our fetches.
 *
 * The archive does not forget them when the server restarts. The file's time is
 * that of the last fetch. It is never synced, since a reboot outlasts the archive's
 * memory. Its name makes backups, pg_rewind and pg_checksums skip it, and its place
 * keeps a start from removing it.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/file_utils.h"
#include "portability/instr_time.h"
#include "storage/fd.h"
#include "walspeed/os/file.h"
#include "walspeed/replay/archive/fetch_mark.h"

#define MARK_PATH "global/" PG_TEMP_FILE_PREFIX ".walspeed_fetch"

bool
walspeed_fetch_mark_write(const WalspeedWitness *witness)
{
	int			fd = BasicOpenFile(MARK_PATH, O_WRONLY | O_CREAT | O_CLOEXEC);

	return fd >= 0 && walspeed_close_after(fd, walspeed_write_all(fd, witness, sizeof(*witness), 0, false));
}

bool
walspeed_fetch_mark_read(WalspeedWitness *witness, int64 *age_ns)
{
	int			fd = BasicOpenFile(MARK_PATH, O_RDONLY | O_CLOEXEC);
	WalspeedWitness stored;
	struct stat status;
	struct timespec now;

	if (fd < 0 ||
		!walspeed_close_after(fd, fstat(fd, &status) == 0 && walspeed_read_all(fd, &stored, sizeof(stored), 0)))
		return false;
	stored.name[MAXFNAMELEN - 1] = '\0';
	if (!IsXLogFileName(stored.name))
		return false;

	*witness = stored;
	clock_gettime(CLOCK_REALTIME, &now);
	*age_ns = Max((now.tv_sec - status.st_mtim.tv_sec) * NS_PER_S + now.tv_nsec - status.st_mtim.tv_nsec, 0);
	return true;
}

void
walspeed_fetch_mark_remove(void)
{
	unlink(MARK_PATH);
}

bool
walspeed_fetch_mark_is_held(void)
{
	int			fd = BasicOpenFile(MARK_PATH, O_RDWR | O_CLOEXEC);

	return fd >= 0 && walspeed_close_after(fd, flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK);
}

void
walspeed_fetch_mark_touch(void)
{
	(void) utimensat(AT_FDCWD, MARK_PATH, NULL, 0);
}

void
walspeed_fetch_mark_hold(void)
{
	int			fd = open(MARK_PATH, O_RDONLY | O_CLOEXEC);

	if (fd >= 0)
		(void) flock(fd, LOCK_SH);
}
