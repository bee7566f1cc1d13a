/*-------------------------------------------------------------------------
 *
 * locate.c
 *	  Finds the ring that a fence names.
 *
 * The ring may have moved with its data directory, or been set aside by a server
 * that took its place. Only the token says which file is the one.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/controldata_utils.h"
#include "walspeed/commit/ring/locate.h"
#include "walspeed/commit/ring/verify.h"

static bool
is_same_file(int a, int b)
{
	struct stat first;
	struct stat second;

	return fstat(a, &first) == 0 && fstat(b, &second) == 0 &&
		first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

static bool
give_up(WalspeedRingFile *ring)
{
	close(ring->fd);
	ring->fd = -1;
	return false;
}

bool
walspeed_ring_open(WalspeedRingFile *ring, const char *path, const WalspeedRingSearch *search,
				   WalspeedRingProblem *problem)
{
	strlcpy(ring->path, path, sizeof(ring->path));
	ring->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (ring->fd < 0 && (errno == ENOENT || errno == ENOTDIR))
		return walspeed_ring_fail(problem, WALSPEED_RING_MISSING,
								  "ring \"%s\" is missing, and may hold commits", path);
	if (ring->fd < 0)
		return walspeed_ring_fail(problem, WALSPEED_RING_IO_ERROR, "could not open ring \"%s\": %m", path);

	if (!is_same_file(ring->fd, search->held_fd) && !walspeed_ring_lock(ring, search->wait, problem))
		return give_up(ring);
	if (lseek(ring->fd, 0, SEEK_END) == 0)
	{
		/* A server that finds no ring leaves an empty file in its place. */
		walspeed_ring_fail(problem, WALSPEED_RING_MISSING,
						   "ring \"%s\" is missing or truncated to nothing, and may hold commits", path);
		return give_up(ring);
	}
	return walspeed_ring_read_header(ring, problem) || give_up(ring);
}

static bool
open_with_token(WalspeedRingFile *ring, const WalspeedFence *fence, const char *path,
				const WalspeedRingSearch *search, WalspeedRingProblem *problem)
{
	if (!walspeed_ring_open(ring, path, search, problem))
		return false;
	if (walspeed_ring_token_equal(&ring->header.token, &fence->token))
		return true;
	walspeed_ring_fail(problem, WALSPEED_RING_FOREIGN,
					   "ring \"%s\" is stale or another cluster's: its token is not this data directory's, and it was last used by \"%s\"",
					   path, ring->header.owner.path);
	return give_up(ring);
}

bool
walspeed_ring_locate(WalspeedRingFile *ring, const WalspeedFence *fence, const char *path,
					 const WalspeedRingSearch *search, WalspeedRingProblem *problem)
{
	const char *name = strrchr(fence->path, '/') + 1;
	char		token[WALSPEED_RING_TOKEN_TEXT];
	char		places[3][MAXPGPATH];
	int			count = 0;
	bool		explained = false;

	if (path != NULL)
		return open_with_token(ring, fence, path, search, problem);

	/*
	 * A relative directory before the absolute path: it may have been copied
	 * along.
	 */
	if (search->directory != NULL && strcmp(search->directory, fence->directory) != 0)
		snprintf(places[count++], MAXPGPATH, "%s/%s", search->directory, name);
	if (!is_absolute_path(fence->directory))
		snprintf(places[count++], MAXPGPATH, "%s/%s", fence->directory, name);
	strlcpy(places[count++], fence->path, MAXPGPATH);

	/* A ring that was set aside comes first: its successor may be locked. */
	walspeed_ring_token_text(token, &fence->token);
	for (int i = 0; i < 2 * count; i++)
	{
		char		candidate[MAXPGPATH];
		WalspeedRingFile tried;
		WalspeedRingProblem why;

		snprintf(candidate, sizeof(candidate), i < count ? "%s.%s" : "%s", places[i % count], token);
		if (open_with_token(&tried, fence, candidate, search, &why))
		{
			*ring = tried;
			return true;
		}
		if (!explained)
		{
			*ring = tried;
			*problem = why;
			explained = why.kind != WALSPEED_RING_MISSING;
		}
		if (why.kind == WALSPEED_RING_LOCKED)
			break;
	}
	return false;
}

/* The label may also have strayed into the very directory that crashed. */
bool
walspeed_ring_is_restored_backup(int held_fd)
{
	WalspeedRingSearch search = {NULL, held_fd, false};
	WalspeedRingProblem problem;
	WalspeedRingOwner self;
	WalspeedRingExtent extent;
	WalspeedFence fence;
	WalspeedRingFile ring;
	ControlFileData *control;
	bool		crc_ok;
	bool		needs_ring;

	if (access("backup_label", F_OK) != 0)
		return false;
	if (!walspeed_fence_read(&fence, &problem) || !walspeed_ring_locate(&ring, &fence, NULL, &search, &problem))
		return true;

	control = get_controlfile(".", &crc_ok);
	needs_ring = crc_ok && walspeed_ring_identify(&self, &problem) && walspeed_ring_is_owned_by(&ring.header, &self) &&
		walspeed_ring_verify(&ring, control, &extent, &problem);
	pfree(control);
	close(ring.fd);
	return !needs_ring;
}
