/*-------------------------------------------------------------------------
 *
 * xlogrecovery_access.c
 *	  What a rebuild may do with the functions that are private to xlogrecovery.c.
 *
 * This file is included at the end of xlogrecovery.c, not compiled on its own.
 *
 *-------------------------------------------------------------------------
 */
#include "utils/memutils.h"
#include "walspeed/replay/restart/xlogrecovery_access.h"

void
walspeed_describe_redo(XLogReaderState *reader)
{
	rm_redo_error_callback(reader);
}

void
walspeed_check_redo(XLogReaderState *reader)
{
	/* Only the startup process has these already. */
	if (replay_image_masked == NULL)
		replay_image_masked = MemoryContextAlloc(TopMemoryContext, BLCKSZ);
	if (primary_image_masked == NULL)
		primary_image_masked = MemoryContextAlloc(TopMemoryContext, BLCKSZ);
	verifyBackupPageConsistency(reader);
}
