/*-------------------------------------------------------------------------
 *
 * stale_files.c
 *	  Has helpers close the files that redo has dropped.
 *
 * Redo may drop a relation and later create another under the same file name. A
 * backend hears of the drop by a shared invalidation, but the cleaner, the I/O
 * workers, the background writer and the checkpointer get none. With the old file
 * still open, one of them would write the new relation's pages into it, where they
 * are lost, or would read from it.
 *
 * So redo counts its drops, and a helper that finds the count changed closes all
 * its files. Dropping a database needs none of this: PostgreSQL then makes every
 * process close its files.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"
#include "walspeed/core/faults.h"
#include "walspeed/replay/state.h"
#include "walspeed/replay/writes/stale_files.h"
#include "walspeed/seams.h"

/* Raised whenever redo has dropped relations. */
static pg_atomic_uint32 *file_generation;

static void
init_shmem(void *memory)
{
	file_generation = memory;
	pg_atomic_init_u32(file_generation, 0);
}

const WalspeedShmem walspeed_stale_files_shmem = {
	.name = "walspeed file generation",
	.size = sizeof(pg_atomic_uint32),
	.init = init_shmem,
};

/*
 * For smgrdounlinkall(), in any process, once the buffers and files are gone.
 *
 * The addition is a full barrier, so it is visible before any buffer of a later
 * relation is. Its partner is the pin that comes before
 * walspeed_close_stale_files(): whoever finds such a buffer sees the new count.
 */
void
walspeed_files_removed(void)
{
	if (walspeed_server_is_replaying())
		pg_atomic_fetch_add_u32(file_generation, 1);
}

/*
 * For the cleaner, the I/O workers, the background writer and the checkpointer,
 * before they open a file. The pages that they will read or write must be pinned
 * already: a drop waits for those pins, so it cannot fall between this check and
 * the I/O. This may free every SMgrRelation, so the caller must keep no pointer
 * to one. A single-user server closes its files itself when it drops them.
 *
 * The checkpointer also calls this before it syncs a file, or it could spend the
 * new file's request on the old one. A request is made after the drop was counted.
 */
void
walspeed_close_stale_files(void)
{
	static uint32 seen;			/* by this process */
	uint32		generation = pg_atomic_read_u32(file_generation);

	if (generation != seen && IsUnderPostmaster && !WALSPEED_FAULT(STALE_FILES))
		smgrdestroyall();
	seen = generation;
}
