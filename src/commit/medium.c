/*-------------------------------------------------------------------------
 *
 * medium.c
 *	  What kind of storage commits go to.
 *
 * On persistent memory, a process makes its stores durable by flushing cache
 * lines, with no system call. On anything else that would leave them in the
 * page cache, so a file counts as persistent memory only if the kernel says
 * so, or if the operator has asked for emulation.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "access/xlog_internal.h"
#include "storage/fd.h"
#include "walspeed/commit/medium.h"
#include "walspeed/commit/segments/segment.h"
#include "walspeed/core/settings.h"
#include "walspeed/core/shmem.h"

WalspeedMedium walspeed_medium = WALSPEED_MEDIUM_BLOCK;

/* An empty file in pg_wal, already unlinked; or -1. */
static int
open_scratch_file(void)
{
	char		path[MAXPGPATH];
	int			fd;

	walspeed_segment_temporary_path(path);
	fd = BasicOpenFile(path, O_RDWR | O_CREAT | O_CLOEXEC);
	if (fd >= 0)
		unlink(path);
	return fd;
}

bool
walspeed_medium_wal_is_pmem(const char **why_not)
{
	int			fd = open_scratch_file();
	bool		dax = fd >= 0 && walspeed_pmem_is_dax(fd);

	if (fd >= 0)
		close(fd);
	*why_not = dax ? walspeed_pmem_load() : NULL;
	return dax && *why_not == NULL;
}

void
walspeed_medium_settle_on_wal(void)
{
	int			fd = open_scratch_file();

	if (fd < 0)
		ereport(FATAL,
				errcode_for_file_access(),
				errmsg("could not create a file in \"%s\" to examine its storage: %m", XLOGDIR),
				errhint("Check the directory's permissions and free space."));
	walspeed_medium_settle(fd, XLOGDIR);
	close(fd);
}

void
walspeed_medium_settle(int fd, const char *path)
{
	const char *problem;

	if (walspeed_pmem_is_dax(fd))
		walspeed_medium = WALSPEED_MEDIUM_PMEM;
	else if (walspeed_pmem_emulation && walspeed_pmem_is_tmpfs(fd))
		walspeed_medium = WALSPEED_MEDIUM_EMULATED;
	else
		walspeed_medium = WALSPEED_MEDIUM_BLOCK;

	if (walspeed_medium != WALSPEED_MEDIUM_BLOCK && (problem = walspeed_pmem_load()) != NULL)
		ereport(FATAL,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("could not use libpmem for \"%s\": %s", path, problem),
				errhint("Install PMDK's libpmem, or set \"walspeed.engine\" to \"disk\"."));
}

/*
 * A file system for DAX gives a large file extents that huge pages can map.
 * tmpfs gives small pages unless it is asked, and building page tables for
 * those would be most of what an emulation measures.
 */
void
walspeed_medium_emulate_extents(int fd, uint64 size)
{
	WalspeedMapping mapping;
	struct statvfs volume;

	if (walspeed_medium != WALSPEED_MEDIUM_EMULATED || size < WALSPEED_HUGE_PAGE || !walspeed_shmem_may_collapse())
		return;

	/* A file that cannot fit should fail before it has filled the volume. */
	if (fstatvfs(fd, &volume) != 0 || (uint64) volume.f_bavail * volume.f_frsize < size)
		return;
	if (ftruncate(fd, size) != 0 || !walspeed_pmem_map(&mapping, fd, "", 0, size, walspeed_medium))
		return;
	for (uint64 offset = 0; offset + WALSPEED_HUGE_PAGE <= size; offset += WALSPEED_HUGE_PAGE)
		if (!walspeed_shmem_collapse(mapping.base + offset))
			break;
	walspeed_pmem_unmap(&mapping);
}

const char *
walspeed_medium_name(void)
{
	static const char *const names[] = {
		[WALSPEED_MEDIUM_BLOCK] = "block",
		[WALSPEED_MEDIUM_PMEM] = "pmem",
		[WALSPEED_MEDIUM_EMULATED] = "emulated",
	};

	return names[walspeed_medium];
}

const char *
walspeed_medium_describe_pmem(void)
{
	if (walspeed_medium == WALSPEED_MEDIUM_EMULATED)
		return "emulated persistent memory, with cache flushes";
	return walspeed_pmem_caches_persist() ?
		"persistent memory (DAX), with no cache flushes (eADR)" :
		"persistent memory (DAX), with cache flushes";
}

void
walspeed_medium_warn(void)
{
	if (walspeed_medium == WALSPEED_MEDIUM_EMULATED)
		ereport(WARNING,
				errmsg("walspeed: persistent memory is emulated, so commits are not durable"),
				errdetail("WAL on tmpfs is lost when the machine stops, and the cluster with it."),
				errhint("Use \"walspeed.pmem_emulation\" for tests only."));
	else if (walspeed_pmem_emulation)
		ereport(LOG,
				errmsg("walspeed: \"walspeed.pmem_emulation\" has no effect"),
				errdetail("Persistent memory is emulated only for the \"mapped\" or \"ring\" engine, and only on tmpfs."));

	if (walspeed_pmem_ignored()[0] != '\0')
		ereport(LOG,
				errmsg("walspeed: ignored in the environment: %s", walspeed_pmem_ignored()),
				errdetail("No environment variable may weaken durability."));
}
