/*-------------------------------------------------------------------------
 *
 * checkpointer_access.c
 *	  What the catch-up may do with the state that is private to checkpointer.c.
 *
 * This file is included at the end of checkpointer.c, not compiled on its own.
 *
 *-------------------------------------------------------------------------
 */
#include "walspeed/replay/restart/checkpointer_access.h"

void
walspeed_checkpointer_attend(void)
{
	AbsorbSyncRequests();
	ProcessCheckpointerInterrupts();

	/* During a shutdown no further segment may be begun. */
	if (!ShutdownXLOGPending)
		CheckArchiveTimeout();
}

bool
walspeed_checkpoint_is_awaited(void)
{
	return ShutdownXLOGPending || ShutdownRequestPending ||
		(((volatile CheckpointerShmemStruct *) CheckpointerShmem)->ckpt_flags & CHECKPOINT_WAIT) != 0;
}
