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
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "access/xlog.h"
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

/* A supervisor locks the byte that stands for its segment. Later segments have later bytes. */
static off_t
byte_of(const char *name)
{
	TimeLineID	tli;
	XLogSegNo	segno;

	XLogFromFileName(name, &tli, &segno, wal_segment_size);
	return segno << 16 | (tli & 0xFFFF);
}

/* A length of 0 has no end. */
static bool
is_locked(int fd, off_t start, off_t length)
{
	struct flock lock = {.l_type = F_WRLCK,.l_whence = SEEK_SET,.l_start = start,.l_len = length};

	return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

WalspeedSurvivor
walspeed_fetch_mark_survivor(const char *name)
{
	int			fd = BasicOpenFile(MARK_PATH, O_RDWR | O_CLOEXEC);
	WalspeedSurvivor survivor = WALSPEED_SURVIVOR_NONE;

	if (fd < 0)
		return survivor;
	if (IsXLogFileName(name) && is_locked(fd, byte_of(name), 0))
		survivor = is_locked(fd, byte_of(name), 1) ? WALSPEED_SURVIVOR_SAME : WALSPEED_SURVIVOR_LATER;
	else if (is_locked(fd, 0, 0))
		survivor = WALSPEED_SURVIVOR_UNRELATED;
	close(fd);
	return survivor;
}

void
walspeed_fetch_mark_touch(void)
{
	(void) utimensat(AT_FDCWD, MARK_PATH, NULL, 0);
}

void
walspeed_fetch_mark_hold(const char *name)
{
	int			fd = open(MARK_PATH, O_RDONLY | O_CLOEXEC);
	struct flock lock = {.l_type = F_RDLCK,.l_whence = SEEK_SET,.l_start = name ? byte_of(name) : 0,.l_len = 1};

	if (fd >= 0)
		(void) fcntl(fd, F_OFD_SETLK, &lock);
}
