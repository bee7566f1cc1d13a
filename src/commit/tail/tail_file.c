/*-------------------------------------------------------------------------
 *
 * tail_file.c
 *	  The file in which a standby keeps its tail.
 *
 * It stands in a fence of its own, since stock would promote without it. That
 * leaves the ring free, and lets the tail outlast any change of settings.
 * docs/internals/ring-format.md has the format.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "walspeed/commit/ring/fence.h"
#include "walspeed/commit/tail/tail_file.h"
#include "walspeed/os/file.h"

#define TAIL_MAGIC UINT64CONST(0x4C49415444505357)	/* "WSPDTAIL" */
#define TAIL_VERSION 1

#define HELD_FILE "tail"
#define ADOPTED_FILE "adopted"

/* The WAL follows. */
typedef struct TailHeader
{
	uint64		magic;
	uint32		version;
	pg_crc32c	crc;			/* of all that follows it, the WAL too */
	uint64		system_identifier;
	XLogRecPtr	start;
	uint32		length;
	TimeLineID	tli;
	XLogRecPtr	fork;
	TimeLineID	next_tli;
	uint32		unused;
} TailHeader;

StaticAssertDecl(sizeof(TailHeader) == 56, "the tail's header has changed");

static const char readme[] =
"This standby crashed with WAL that the primary had not yet confirmed.\n"
"DO NOT REMOVE THIS DIRECTORY: that WAL may hold acknowledged commits.\n"
"\n"
"Start the standby with walspeed, and let it reconnect or promote it.\n"
"Either removes this directory. \"pg_walspeed status -D DATADIR\" says more.\n";

static pg_crc32c
tail_crc(const TailHeader *header, const char *wal)
{
	Size		start = offsetof(TailHeader, system_identifier);
	pg_crc32c	crc;

	INIT_CRC32C(crc);
	COMP_CRC32C(crc, (const char *) header + start, sizeof(*header) - start);
	COMP_CRC32C(crc, wal, header->length);
	FIN_CRC32C(crc);
	return crc;
}

bool
walspeed_tail_file_exists(void)
{
	return access(WALSPEED_TAIL_FENCE_DIR, F_OK) == 0 || errno != ENOENT;
}

bool
walspeed_tail_file_is_adopted(void)
{
	return access(WALSPEED_TAIL_FENCE_DIR "/" ADOPTED_FILE, F_OK) == 0 || errno != ENOENT;
}

/* Trusts the length only as far as it must, until the checksum has been seen. */
static bool
read_open_file(int fd, const char *path, WalspeedTail *tail, const ControlFileData *control,
			   WalspeedRingProblem *problem)
{
	WalspeedRingProblemKind damaged = tail->adopted ? WALSPEED_RING_ADOPTED_DAMAGED : WALSPEED_RING_TAIL_DAMAGED;
	TailHeader	header;
	struct stat st;

	if (fstat(fd, &st) != 0 || !walspeed_read_all(fd, &header, sizeof(header), 0))
		return errno == ENODATA ? walspeed_ring_fail(problem, damaged, "tail \"%s\" is truncated", path) :
			walspeed_ring_fail(problem, damaged, "could not read tail \"%s\": %m", path);
	if (header.magic == TAIL_MAGIC && header.version > TAIL_VERSION)
		return walspeed_ring_fail(problem, WALSPEED_RING_TAIL_TOO_NEW,
								  "tail \"%s\" has format version %u, and this release reads up to %d",
								  path, header.version, TAIL_VERSION);
	if (header.magic != TAIL_MAGIC || header.version != TAIL_VERSION || header.length == 0 ||
		st.st_size != sizeof(header) + header.length ||
		header.start % control->xlog_seg_size + header.length >= control->xlog_seg_size)
		return walspeed_ring_fail(problem, damaged, "tail \"%s\" is corrupt or truncated", path);

	tail->wal = palloc(header.length);
	if (!walspeed_read_all(fd, tail->wal, header.length, sizeof(header)))
		return walspeed_ring_fail(problem, damaged, "could not read tail \"%s\": %m", path);
	if (!EQ_CRC32C(header.crc, tail_crc(&header, tail->wal)))
		return walspeed_ring_fail(problem, damaged, "tail \"%s\" is corrupt", path);
	if (header.system_identifier != control->system_identifier)
		return walspeed_ring_fail(problem, damaged, "tail \"%s\" is another cluster's", path);
	if (tail->adopted ? header.next_tli <= header.tli || header.fork - header.start > header.length :
		header.next_tli != 0)
		return walspeed_ring_fail(problem, damaged, "tail \"%s\" is corrupt: it names an impossible fork", path);
	tail->tli = header.tli;
	tail->start = header.start;
	tail->end = header.start + header.length;
	tail->next_tli = header.next_tli;
	tail->fork = header.fork;

	/* A server with a tail leaves recovery only for a later timeline. */
	if (!walspeed_tail_is_superseded(tail, control) &&
		(control->state == DB_SHUTDOWNED || control->state == DB_IN_PRODUCTION))
		return walspeed_ring_fail(problem, damaged,
								  "tail \"%s\" is stale: this cluster is no longer a standby, perhaps because of pg_resetwal",
								  path);
	return true;
}

bool
walspeed_tail_file_read(WalspeedTail *tail, const ControlFileData *control, WalspeedRingProblem *problem)
{
	bool		adopted = walspeed_tail_file_is_adopted();
	const char *path = adopted ? WALSPEED_TAIL_FENCE_DIR "/" ADOPTED_FILE : WALSPEED_TAIL_FENCE_DIR "/" HELD_FILE;
	int			fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

	memset(tail, 0, sizeof(*tail));
	tail->adopted = adopted;
	if (fd < 0)
		return walspeed_ring_fail(problem, errno == ENOENT ? WALSPEED_RING_TAIL_DAMAGED : WALSPEED_RING_IO_ERROR,
								  "could not open tail \"%s\": %m", path);
	return walspeed_close_after(fd, read_open_file(fd, path, tail, control, problem));
}

/* An adopted tail moves minRecoveryPoint to the next timeline, but holds no checkpoint of it. */
bool
walspeed_tail_is_superseded(const WalspeedTail *tail, const ControlFileData *control)
{
	return control->checkPointCopy.ThisTimeLineID > tail->tli ||
		(!tail->adopted && control->minRecoveryPointTLI > tail->tli);
}

bool
walspeed_tail_file_write(const WalspeedTail *tail, uint64 system_identifier, WalspeedRingProblem *problem)
{
	TailHeader	header = {
		.magic = TAIL_MAGIC,
		.version = TAIL_VERSION,
		.system_identifier = system_identifier,
		.start = tail->start,
		.length = tail->end - tail->start,
		.tli = tail->tli,
		.fork = tail->fork,
		.next_tli = tail->next_tli,
	};
	Size		size = sizeof(header) + header.length;
	char	   *content = palloc(size);
	bool		ok;

	header.crc = tail_crc(&header, tail->wal);
	memcpy(content, &header, sizeof(header));
	memcpy(content + sizeof(header), tail->wal, header.length);
	ok = tail->adopted ? walspeed_fence_add(WALSPEED_TAIL_FENCE_DIR, ADOPTED_FILE, content, size, problem) :
		walspeed_fence_raise(WALSPEED_TAIL_FENCE_DIR, HELD_FILE, content, size, readme, problem);
	pfree(content);
	return ok;
}

bool
walspeed_tail_file_remove(WalspeedRingProblem *problem)
{
	return walspeed_fence_lift(WALSPEED_TAIL_FENCE_DIR, problem);
}
