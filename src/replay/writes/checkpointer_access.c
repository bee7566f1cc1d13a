/*-------------------------------------------------------------------------
 *
 * checkpointer_access.c
 *	  Keeps the checkpointer responsive during its long work after a crash.
 *
 * The server may be open by then. Only the checkpointer tells backends that
 * synchronous_standby_names has been set, and until it does, commits do not wait.
 *
 * This file is included at the end of checkpointer.c, not compiled on its own.
 *
 *-------------------------------------------------------------------------
 */
#include "walspeed/core/faults.h"
#include "walspeed/replay/writes/checkpointer_access.h"

void
walspeed_checkpointer_attend(void)
{
	AbsorbSyncRequests();
	if (!WALSPEED_FAULT(NO_RELOADS))
		ProcessCheckpointerInterrupts();

	/* During a shutdown no further segment may be begun. */
	if (!ShutdownXLOGPending)
		CheckArchiveTimeout();
}

/*
 * CheckpointWriteDelay() calls this. By itself it reloads only when it has time
 * to sleep, which the checkpoint after an early opening never has. A reload may
 * write WAL, and must therefore stay out of a shutdown checkpoint.
 */
void
walspeed_checkpointer_wrote_page(int flags)
{
	if (!(flags & (CHECKPOINT_IS_SHUTDOWN | CHECKPOINT_END_OF_RECOVERY)) && !WALSPEED_FAULT(NO_RELOADS))
		ProcessCheckpointerInterrupts();
}

bool
walspeed_checkpoint_is_awaited(void)
{
	return ShutdownXLOGPending || ShutdownRequestPending ||
		(((volatile CheckpointerShmemStruct *) CheckpointerShmem)->ckpt_flags & CHECKPOINT_WAIT) != 0;
}

/* These read without the lock, and so may be a moment out of date. */
bool
walspeed_checkpoint_is_running(void)
{
	return CheckpointerShmem->ckpt_started != CheckpointerShmem->ckpt_done;
}

bool
walspeed_checkpoint_is_due(void)
{
	return walspeed_checkpoint_is_running() ||
		(CheckpointerShmem->ckpt_flags & (CHECKPOINT_WAIT | CHECKPOINT_CAUSE_XLOG)) != 0;
}
