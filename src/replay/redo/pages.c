/*-------------------------------------------------------------------------
 *
 * pages.c
 *	  Gives redo its pages.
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

/* When redo began to read the page that it is missing, or 0. */
static int64 read_start_ns;

/*
 * Returns the page as XLogReadBufferExtended() would, if it is where it was
 * last seen. A page that is in the pool exists, so no file needs checking.
 */
Buffer
walspeed_redo_find(const RelFileLocator *file, ForkNumber fork, BlockNumber block,
				   ReadBufferMode mode)
{
	Buffer		buffer = *walspeed_guess_entry(file, fork, block);

	if (BufferIsValid(buffer) && ReadRecentBuffer(*file, fork, block, buffer))
	{
		walspeed_page_used(GetBufferDescriptor(buffer - 1), BM_MAX_USAGE_COUNT);
		if (mode == RBM_ZERO_AND_LOCK)
			LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
		else if (mode == RBM_ZERO_AND_CLEANUP_LOCK)
			LockBufferForCleanup(buffer);
		return buffer;
	}
	return InvalidBuffer;
}

/* Redo is about to get the page PostgreSQL's way. The file exists. */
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

/* Waiting for a write is no reason to read further ahead. */
void
walspeed_redo_wrote_victim(void)
{
	walspeed_replay_count(WALSPEED_REPLAY_WRITTEN_BY_STARTUP, 1);
	if (read_start_ns != 0)
		read_start_ns = walspeed_now_ns();
}

void
walspeed_redo_loaded(const RelFileLocator *file, ForkNumber fork, BlockNumber block, Buffer buffer)
{
	*walspeed_guess_entry(file, fork, block) = buffer;
	if (read_start_ns != 0)
		walspeed_depth_waited(read_start_ns);
	walspeed_reads_buffer_taken();
}
