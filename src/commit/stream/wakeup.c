/*-------------------------------------------------------------------------
 *
 * wakeup.c
 *	  Lets a test race a WAL sender on its way to sleep.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "walspeed/core/faults.h"
#include "walspeed/core/injection.h"
#include "walspeed/seams.h"

/*
 * A WAL sender has found nothing to do, and is about to ask to be woken. Returns
 * whether it then looks once more, which it always does but for a fault.
 */
bool
walspeed_sender_looks_again(void)
{
	WALSPEED_INJECTION_POINT("sender-before-sleep");
	return !WALSPEED_FAULT(LOST_WAKEUP);
}
