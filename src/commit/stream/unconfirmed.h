/*-------------------------------------------------------------------------
 *
 * unconfirmed.h
 *	  Holds the WAL that a standby has got early, until the primary confirms it.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_UNCONFIRMED_H
#define WALSPEED_UNCONFIRMED_H

#include "access/xlogdefs.h"

/* These are for receiver.c, in the WAL receiver. */

/* WAL is in its segment up to "end". */
extern void walspeed_unconfirmed_written(XLogRecPtr end);

/* The WAL that follows that, and its size. It lasts until the next message. */
extern const char *walspeed_unconfirmed_wal(Size *size);

/* The stream has ended. */
extern void walspeed_unconfirmed_drop(void);

#endif							/* WALSPEED_UNCONFIRMED_H */
