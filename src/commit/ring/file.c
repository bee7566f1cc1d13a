/*-------------------------------------------------------------------------
 *
 * file.c
 *	  A ring file: its name, its lock, its header and its owner.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "access/xlog_internal.h"
#include "common/hashfn.h"
#include "portability/instr_time.h"
#include "utils/memutils.h"
#include "walspeed/commit/ring/file.h"
#include "walspeed/core/faults.h"
#include "walspeed/os/file.h"
#include "walspeed/os/pmem_sim.h"

/* The last processes of a stopped server may take a moment to exit. */
#define LOCK_WAIT_US 5000000
#define LOCK_RETRY_US 20000

void
walspeed_ring_token_text(char *text, const WalspeedRingToken *token)
{
	for (int i = 0; i < sizeof(token->bytes); i++)
		sprintf(text +2 * i, "%02x", token->bytes[i]);
}

bool
walspeed_ring_identify(WalspeedRingOwner *owner, WalspeedRingProblem *problem)
{
	struct statx st;

	memset(owner, 0, sizeof(*owner));
	if (getcwd(owner->path, sizeof(owner->path)) == NULL ||
		statx(AT_FDCWD, ".", 0, STATX_INO | STATX_BTIME, &st) != 0)
		return walspeed_ring_fail(problem, WALSPEED_RING_IO_ERROR, "could not examine the data directory: %m");

	/* A directory that is removed and made again often gets the same inode. */
	owner->inode = st.stx_ino;
	if (st.stx_mask & STATX_BTIME)
		owner->birth_ns = st.stx_btime.tv_sec * NS_PER_S + st.stx_btime.tv_nsec;
	return true;
}

bool
walspeed_ring_is_owned_by(const WalspeedRingHeader *header, const WalspeedRingOwner *owner)
{
	return header->owner.inode == owner->inode && header->owner.birth_ns == owner->birth_ns &&
		strcmp(header->owner.path, owner->path) == 0;
}

void
walspeed_ring_name(char *name, const WalspeedRingOwner *owner, uint64 system_identifier)
{
	snprintf(name, WALSPEED_RING_NAME_BYTES, "walspeed-%016" PRIx64 ".ring",
			 hash_bytes_extended((const unsigned char *) owner->path, strlen(owner->path), system_identifier));
}

bool
walspeed_ring_lock(const WalspeedRingFile *ring, bool wait, WalspeedRingProblem *problem)
{
	for (long waited = 0; flock(ring->fd, LOCK_EX | LOCK_NB) != 0; waited += LOCK_RETRY_US)
	{
		if (errno != EWOULDBLOCK)
			return walspeed_ring_fail(problem, WALSPEED_RING_IO_ERROR,
									  "could not lock ring \"%s\": %m", ring->path);
		if (!wait || waited >= LOCK_WAIT_US)
			return walspeed_ring_fail(problem, WALSPEED_RING_LOCKED,
									  "ring \"%s\" is locked by another process", ring->path);
		pg_usleep(LOCK_RETRY_US);
	}
	return true;
}

static bool
read_slot(const WalspeedRingFile *ring, int slot, WalspeedRingHeader *header)
{
	return walspeed_read_all(ring->fd, header, sizeof(*header), slot * WALSPEED_RING_SLOT_BYTES);
}

/* The last slot is written last, and the first may be torn. */
bool
walspeed_ring_is_blank(const WalspeedRingFile *ring)
{
	WalspeedRingHeader header;

	if (read_slot(ring, 0, &header) && walspeed_ring_header_is_valid(&header))
		return false;
	if (!read_slot(ring, WALSPEED_RING_SLOTS - 1, &header))
		return errno == ENODATA;
	return pg_memory_is_all_zeros(&header, sizeof(header));
}

bool
walspeed_ring_read_header(WalspeedRingFile *ring, WalspeedRingProblem *problem)
{
	bool		found = false;

	walspeed_ring_fail(problem, WALSPEED_RING_DAMAGED, "ring \"%s\" has a corrupt header", ring->path);
	for (int slot = 0; slot < WALSPEED_RING_SLOTS; slot++)
	{
		WalspeedRingHeader header;

		if (!read_slot(ring, slot, &header))
		{
			if (errno == ENODATA)
				walspeed_ring_fail(problem, WALSPEED_RING_DAMAGED, "ring \"%s\" is truncated", ring->path);
			else
				walspeed_ring_fail(problem, WALSPEED_RING_DAMAGED,
								   "could not read the header of ring \"%s\": %m", ring->path);
		}
		else if (header.magic == WALSPEED_RING_MAGIC && header.version > WALSPEED_RING_VERSION)
			walspeed_ring_fail(problem, WALSPEED_RING_TOO_NEW,
							   "ring \"%s\" has format version %u, and this release reads up to %d",
							   ring->path, header.version, WALSPEED_RING_VERSION);
		else if (walspeed_ring_header_is_valid(&header) && (!found || header.sequence > ring->header.sequence))
		{
			ring->header = header;
			found = true;
		}
	}
	return found;
}

/*
 * The header has two slots. They are written one after the other, so that a
 * crash leaves one whole, and both are written, so that later damage to either
 * loses nothing.
 */
bool
walspeed_ring_write_header(int fd, const char *path, WalspeedRingHeader *header, WalspeedRingProblem *problem)
{
	static pg_attribute_aligned(WALSPEED_RING_SLOT_BYTES) char block[WALSPEED_RING_SLOT_BYTES];
	bool		durable = !WALSPEED_FAULT(NO_HEADER_FLUSH);
	int			first = 0;

	/*
	 * A crash may have torn the last slot. Then the first is the only whole
	 * one, and must not be overwritten until the other is mended.
	 */
	if (walspeed_read_all(fd, block, sizeof(block), WALSPEED_RING_SLOT_BYTES) &&
		!walspeed_ring_header_is_valid((WalspeedRingHeader *) block) && header->sequence > 0)
		first = 1;

	memset(block, 0, sizeof(block));
	header->sequence++;
	walspeed_ring_seal_header(header);
	memcpy(block, header, sizeof(*header));
	for (int i = 0; i < WALSPEED_RING_SLOTS; i++)
	{
		uint64		offset = (first + i) % WALSPEED_RING_SLOTS * sizeof(block);

		if (!walspeed_write_all(fd, block, sizeof(block), offset, durable))
			return walspeed_ring_fail(problem, WALSPEED_RING_IO_ERROR,
									  "could not write the header of ring \"%s\": %m", path);
		if (durable)
			walspeed_pmem_sim_synced(fd, offset, sizeof(block));
	}
	return true;
}

bool
walspeed_ring_set_aside(WalspeedRingFile *ring, const char *suffix, WalspeedRingProblem *problem)
{
	char		path[MAXPGPATH];

	errno = ENAMETOOLONG;
	if (snprintf(path, sizeof(path), "%s.%s", ring->path, suffix) < sizeof(path))
	{
		if (access(path, F_OK) == 0)
			errno = EEXIST;
		else if (rename(ring->path, path) == 0 && walspeed_sync_parent(path))
		{
			strlcpy(ring->path, path, sizeof(ring->path));
			return true;
		}
	}
	return walspeed_ring_fail(problem, WALSPEED_RING_IO_ERROR,
							  "could not rename ring \"%s\" to \"%s\": %m", ring->path, path);
}

bool
walspeed_ring_read_anchor(const WalspeedRingHeader *header, pg_crc32c *crc)
{
	char		bytes[WALSPEED_RING_ANCHOR_BYTES];
	char		path[MAXPGPATH];
	uint64		end = (header->anchor_lsn - 1) % header->segment_size + 1;
	Size		size = Min(end, sizeof(bytes));
	int			fd;

	XLogFilePath(path, header->tli, (header->anchor_lsn - 1) / header->segment_size, header->segment_size);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0 || !walspeed_close_after(fd, walspeed_read_all(fd, bytes, size, end - size)))
		return false;
	INIT_CRC32C(*crc);
	COMP_CRC32C(*crc, bytes, size);
	FIN_CRC32C(*crc);
	return true;
}
