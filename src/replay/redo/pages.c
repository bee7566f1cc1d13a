/*-------------------------------------------------------------------------
 *
 * pages.c
 *	  Gives redo its pages.
 *
 * XLogReadBufferExtended() calls walspeed_redo_find() first, which serves most
 * requests from the table of guesses in pool/guess.h. If that fails, PostgreSQL
 * gets the page its own way, between calls of walspeed_redo_missed() and
 * walspeed_redo_loaded(). Those two time the wait for reads/depth.c, and let
 * extend.c grow the file by many pages at once.
 *
 * The patches call these functions only while walspeed_applying_records is set.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "walspeed/os/clock.h"
#include "walspeed/pool/guess.h"
#include "walspeed/replay/reads/depth.h"
#include "walspeed/replay/reads/reads.h"
#include "walspeed/replay/redo/extend.h"
#include "walspeed/replay/stats.h"
#include "walspeed/seams.h"

/*
 * The startup process's: when redo began to read the page that it is missing,
 * or 0 if the page needs no read.
 */
static int64 read_start_ns;

/*
 * If the page is where it was last seen, returns it as
 * XLogReadBufferExtended() would: pinned, and locked if the mode asks for
 * that. The caller releases it. Otherwise returns InvalidBuffer.
 *
 * A page that is in the pool exists, because a drop or a truncation discards
 * its buffer. So no file needs checking.
 */
Buffer
walspeed_redo_find(const RelFileLocator *file, ForkNumber fork, BlockNumber block,
				   ReadBufferMode mode)
{
	Buffer		buffer = *walspeed_guess_entry(file, fork, block);

	Assert(walspeed_applying_records);
	if (BufferIsValid(buffer) && ReadRecentBuffer(*file, fork, block, buffer))
	{
		walspeed_page_used(GetBufferDescriptor(buffer - 1), BM_MAX_USAGE_COUNT);
		walspeed_reads_unreported_hits++;
		if (mode == RBM_ZERO_AND_LOCK)
			LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
		else if (mode == RBM_ZERO_AND_CLEANUP_LOCK)
			LockBufferForCleanup(buffer);
		return buffer;
	}
	return InvalidBuffer;
}

/*
 * Redo is about to get the page PostgreSQL's way. The caller has created the
 * file if it was missing.
 */
void
walspeed_redo_missed(SMgrRelation file, ForkNumber fork, BlockNumber block, ReadBufferMode mode)
{
	if (mode == RBM_ZERO_AND_LOCK || mode == RBM_ZERO_AND_CLEANUP_LOCK)
	{
		read_start_ns = 0;
		walspeed_extend_ahead(file, fork, block);
	}
	else
		read_start_ns = walspeed_now_ns();
}

/*
 * GetVictimBuffer() calls this when redo has had to write a page to get a
 * buffer. The clock starts again, since waiting for a write is no reason to
 * read further ahead.
 */
void
walspeed_redo_wrote_victim(void)
{
	walspeed_replay_count(WALSPEED_REPLAY_WRITTEN_BY_STARTUP, 1);
	if (read_start_ns != 0)
		read_start_ns = walspeed_now_ns();
}

/* Redo has got the page that it missed, and has it pinned in that buffer. */
void
walspeed_redo_loaded(const RelFileLocator *file, ForkNumber fork, BlockNumber block, Buffer buffer)
{
	*walspeed_guess_entry(file, fork, block) = buffer;
	if (read_start_ns != 0)
		walspeed_depth_waited(read_start_ns);
	walspeed_reads_buffer_taken();
}
