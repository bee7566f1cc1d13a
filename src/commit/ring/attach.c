/*-------------------------------------------------------------------------
 *
 * attach.c
 *	  The ring at the start of a server, whichever engine is in force.
 *
 * Two rings may be involved: the one that the fence names, which must be drained
 * whatever the settings now say, and the one that the settings name. Usually they
 * are the same.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "common/file_perm.h"
#include "common/file_utils.h"
#include "miscadmin.h"
#include "postmaster/startup.h"
#include "storage/fd.h"
#include "walspeed/commit/medium.h"
#include "walspeed/commit/ring/attach.h"
#include "walspeed/commit/ring/drain_offline.h"
#include "walspeed/commit/ring/locate.h"
#include "walspeed/core/settings.h"
#include "walspeed/os/file.h"
#include "walspeed/os/pmem_sim.h"

#define MEGABYTE UINT64CONST(1048576)
#define FILL_BYTES (16 * MEGABYTE)

/* Room for the file's name, and for the ending that it gets if set aside. */
#define NAME_BYTES 96

#define MOUNT_HINT "Mount its volume, or create the directory and give it to the server's user."

WalspeedRingFile walspeed_own_ring = {.fd = -1};

/* The postmaster sets this, and the startup process inherits it. */
static WalspeedRingOwner self;
static WalspeedRingProblem problem;

static void
require(bool ok)
{
	if (!ok)
		walspeed_ring_raise(FATAL, &problem);
}

static bool
directory_is_set(void)
{
	return walspeed_ring_directory != NULL && walspeed_ring_directory[0] != '\0';
}

pg_noreturn static void
refuse_directory(const char *reason, const char *hint)
{
	ereport(ERROR,
			errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid value for parameter \"%s\": \"%s\"", "walspeed.ring_directory", walspeed_ring_directory),
			errdetail("The directory cannot be used: %s.", reason),
			errhint("%s", hint));
}

/* Backups and pg_rewind would copy a ring there, or overwrite it. */
static void
refuse_inside(const char *directory, const char *other)
{
	char	   *resolved = realpath(other, NULL);

	if (resolved != NULL && path_is_prefix_of_path(resolved, directory))
		refuse_directory("it lies inside the data directory or \"" XLOGDIR "\"", "Choose a directory outside both.");
	free(resolved);
}

bool
walspeed_ring_examine_directory(char *directory)
{
	struct stat st;
	char	   *resolved;
	bool		exists;

	if (!directory_is_set())
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"walspeed.engine\" is \"ring\", but \"walspeed.ring_directory\" is not set"),
				errhint("Set it to a directory on persistent memory or a fast disk, outside the data directory."));

	resolved = realpath(walspeed_ring_directory, NULL);
	exists = resolved != NULL;
	if (!exists && errno == ENOENT)
	{
		char		parent[MAXPGPATH];

		strlcpy(parent, walspeed_ring_directory, sizeof(parent));
		get_parent_directory(parent);
		resolved = realpath(parent[0] != '\0' ? parent : ".", NULL);
	}
	if (resolved == NULL || stat(resolved, &st) != 0)
		refuse_directory(strerror(errno), MOUNT_HINT);
	if (!S_ISDIR(st.st_mode))
		refuse_directory(strerror(ENOTDIR), MOUNT_HINT);
	if (Max(strlen(resolved), strlen(walspeed_ring_directory)) + NAME_BYTES > MAXPGPATH)
		refuse_directory("its path is too long", "Choose a shorter one.");
	refuse_inside(resolved, ".");
	refuse_inside(resolved, XLOGDIR);
	strlcpy(directory, resolved, MAXPGPATH);
	free(resolved);
	return exists;
}

/* Gives the directory's absolute path, creating its last component if need be. */
static void
make_directory(char *directory)
{
	if (walspeed_ring_examine_directory(directory))
		return;
	if (MakePGDirectory(walspeed_ring_directory) != 0 && errno != EEXIST)
		refuse_directory(strerror(errno), MOUNT_HINT);

	/* A symbolic link may lead nowhere. */
	if (!walspeed_ring_examine_directory(directory))
		refuse_directory(strerror(ENOENT), MOUNT_HINT);
	if (!walspeed_sync_parent(directory))
		refuse_directory(strerror(errno), MOUNT_HINT);
}

/*
 * Opens and locks the ring that the settings name. Returns false if there is
 * none to open.
 */
static bool
open_own_ring(bool create)
{
	WalspeedRingFile *ring = &walspeed_own_ring;
	char		directory[MAXPGPATH];
	char		name[WALSPEED_RING_NAME_BYTES];

	if (create)
		make_directory(directory);
	else
		strlcpy(directory, walspeed_ring_directory, sizeof(directory));
	walspeed_ring_name(name, &self, GetSystemIdentifier());
	snprintf(ring->path, sizeof(ring->path), "%s/%s", directory, name);

	ring->fd = BasicOpenFile(ring->path, O_RDWR | O_CLOEXEC | (create ? O_CREAT : 0));
	if (ring->fd < 0 && !create && (errno == ENOENT || errno == ENOTDIR))
		return false;
	if (ring->fd < 0)
		require(walspeed_ring_fail(&problem, WALSPEED_RING_IO_ERROR, "could not open ring \"%s\": %m", ring->path));
	ReserveExternalFD();
	require(walspeed_ring_lock(ring, true, &problem));
	return true;
}

void
walspeed_ring_detach(void)
{
	if (walspeed_own_ring.fd < 0)
		return;
	close(walspeed_own_ring.fd);
	ReleaseExternalFD();
	walspeed_own_ring.fd = -1;
}

/* Is the ring armed for a data directory that was at this path before this one? */
static bool
serves_a_predecessor(WalspeedRingFile *ring)
{
	WalspeedFence fence;
	char		token[WALSPEED_RING_TOKEN_TEXT];
	char		aside[MAXPGPATH];

	if (!walspeed_ring_read_header(ring, &problem) || ring->header.state != WALSPEED_RING_ARMED)
		return false;
	if (walspeed_ring_is_restored_backup(ring->fd))
		return true;
	if (walspeed_ring_is_owned_by(&ring->header, &self))
		return false;

	if (!walspeed_fence_exists())
		return true;
	if (!walspeed_fence_read(&fence, &problem))
		return false;

	/* If it has displaced the fence's ring, say that and change nothing. */
	walspeed_ring_token_text(token, &fence.token);
	snprintf(aside, sizeof(aside), "%s.%s", ring->path, token);
	return walspeed_ring_token_equal(&fence.token, &ring->header.token) ||
		strcmp(fence.path, ring->path) != 0 || access(aside, F_OK) == 0;
}

void
walspeed_ring_attach(bool create)
{
	char		token[WALSPEED_RING_TOKEN_TEXT];

	walspeed_ring_detach();
	if (!create && !directory_is_set())
		return;

	require(walspeed_ring_identify(&self, &problem));
	if (!open_own_ring(create) || !serves_a_predecessor(&walspeed_own_ring))
		return;

	walspeed_ring_token_text(token, &walspeed_own_ring.header.token);
	require(walspeed_ring_set_aside(&walspeed_own_ring, token, &problem));
	ereport(LOG,
			errmsg("walspeed: set aside an undrained ring as \"%s\"", walspeed_own_ring.path),
			errdetail("It belongs to a data directory that was at this path before."),
			errhint("Delete it once that directory, and every copy of it, has been started or is not needed."));
	walspeed_ring_detach();
	(void) open_own_ring(create);
}

static void
drain_fenced_ring(const ControlFileData *control)
{
	WalspeedRingSearch search = {directory_is_set() ? walspeed_ring_directory : NULL, walspeed_own_ring.fd, true};
	WalspeedFence fence;
	WalspeedRingFile ring;
	XLogRecPtr	end;
	bool		owned;

	require(walspeed_fence_read(&fence, &problem) &&
			walspeed_ring_locate(&ring, &fence, NULL, &search, &problem) &&
			walspeed_ring_drain_offline(&ring, control, &end, &owned, &problem));
	close(ring.fd);
	ereport(LOG,
			errmsg("walspeed: drained ring \"%s\" from %X/%X to %X/%X",
				   ring.path, LSN_FORMAT_ARGS(ring.header.drained.lsn), LSN_FORMAT_ARGS(end)),
			owned ? 0 : errdetail("The ring was only read, because it belongs to the data directory that was at \"%s\".",
								  ring.header.owner.path),
			owned ? 0 : errhint("Delete it once that directory, and every copy of it, has been started or is not needed."));
}

void
walspeed_ring_recover(const ControlFileData *control)
{
	WalspeedRingFile *own = &walspeed_own_ring;

	if (walspeed_fence_exists() && walspeed_ring_is_restored_backup(own->fd))
	{
		require(walspeed_fence_remove(&problem));
		ereport(LOG,
				errmsg("walspeed: removed \"%s\" from a restored backup, and left its ring alone", WALSPEED_FENCE_DIR));
	}
	else if (walspeed_fence_exists())
		drain_fenced_ring(control);

	/*
	 * The fence is gone by now, so our own ring must be idle. If it is armed,
	 * someone has removed its fence, and to start would lose its commits.
	 */
	if (own->fd < 0 || walspeed_ring_is_blank(own))
		return;
	if (!walspeed_ring_read_header(own, &problem))
		ereport(FATAL,
				errcode(ERRCODE_DATA_CORRUPTED),
				errmsg_internal("walspeed: %s", problem.cause),
				errdetail("This data directory does not depend on a ring, but that file might hold another's commits."),
				errhint("Move the file away, and a new ring is made."));
	if (own->header.state == WALSPEED_RING_ARMED)
		require(walspeed_ring_fail(&problem, WALSPEED_RING_UNFENCED,
								   "ring \"%s\" was not drained, and may hold commits, but \"%s\" is gone",
								   own->path, WALSPEED_FENCE_DIR));
}

/*
 * Does the file have that size, and space for all of it? A copy of a ring may
 * have holes.
 */
static bool
is_allocated(int fd, uint64 size)
{
	struct stat st;

	return fstat(fd, &st) == 0 && st.st_size == size &&
		((uint64) st.st_blocks * S_BLKSIZE >= size || fallocate(fd, 0, 0, size) == 0 || errno == EOPNOTSUPP);
}

/* Real zeros, so that no later write needs space or a change of metadata. */
static bool
fill(int fd, uint64 size)
{
	/* The old header must be gone before the size changes under it. */
	if (ftruncate(fd, 0) != 0 || fsync(fd) != 0)
		return false;

	walspeed_medium_emulate_extents(fd, size);

	/* At once, for extents that huge pages can map. */
	if (fallocate(fd, 0, 0, size) != 0 && errno != EOPNOTSUPP)
		return false;
	for (uint64 offset = 0; offset < size; offset += FILL_BYTES)
	{
		ProcessStartupProcInterrupts();
		if (pg_pwrite_zeros(fd, Min(FILL_BYTES, size - offset), offset) < 0)
			return false;
	}
	return fsync(fd) == 0;
}

WalspeedRingHeader
walspeed_ring_provide(uint32 unit)
{
	WalspeedRingFile *own = &walspeed_own_ring;
	WalspeedRingHeader header = {
		.size = walspeed_ring_size_mb * MEGABYTE,
		.system_identifier = GetSystemIdentifier(),
		.segment_size = wal_segment_size,
		.unit = unit,
		.state = WALSPEED_RING_IDLE,
		.owner = self,
	};

	/* Old frames need no erasing: each arming has a new token. */
	if (walspeed_ring_read_header(own, &problem) && own->header.size == header.size &&
		is_allocated(own->fd, header.size))
		header.sequence = own->header.sequence;
	else
	{
		ereport(LOG, errmsg("walspeed: creating ring \"%s\" of %d MB", own->path, walspeed_ring_size_mb));
		if (!fill(own->fd, header.size) || !walspeed_sync_parent(own->path))
		{
			int			save_errno = errno;

			if (ftruncate(own->fd, 0) != 0)
				ereport(WARNING, errmsg("could not truncate file \"%s\": %m", own->path));
			errno = save_errno;
			ereport(FATAL,
					errcode_for_file_access(),
					errmsg("could not create ring \"%s\" of %d MB: %m", own->path, walspeed_ring_size_mb),
					save_errno == ENOSPC || save_errno == EDQUOT ?
					errhint("Free some space on that volume, or lower \"walspeed.ring_size\".") :
					errhint("Check the storage that holds the ring."));
		}
		require(walspeed_ring_write_header(own->fd, own->path, &header, &problem));
	}

	/* Direct writes would have to evict what has been read or written so far. */
	(void) posix_fadvise(own->fd, 0, 0, POSIX_FADV_DONTNEED);
	walspeed_pmem_sim_track(own->fd);
	return header;
}
