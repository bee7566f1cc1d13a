/*-------------------------------------------------------------------------
 *
 * verdict.h
 *	  What has been decided about damaged WAL, kept from one start to the next.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_VERDICT_H
#define WALSPEED_VERDICT_H

#include "access/xlogdefs.h"

/* All zeros if nothing has been decided. */
typedef struct WalspeedVerdict
{
	bool		given_up;		/* the operator accepts wherever WAL ends */
	XLogRecPtr	durable;		/* a start found that WAL had reached this */
} WalspeedVerdict;

/* "checkpoint" is the one that pg_control names. Writing returns false with errno set. */
extern WalspeedVerdict walspeed_verdict_read(XLogRecPtr checkpoint);
extern bool walspeed_verdict_write(XLogRecPtr checkpoint, WalspeedVerdict verdict);
extern void walspeed_verdict_forget(void);

#endif							/* WALSPEED_VERDICT_H */
