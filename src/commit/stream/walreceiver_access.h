/*-------------------------------------------------------------------------
 *
 * walreceiver_access.h
 *	  What walspeed may do with the functions that are private to walreceiver.c.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_WALRECEIVER_ACCESS_H
#define WALSPEED_WALRECEIVER_ACCESS_H

#include "access/xlogdefs.h"

/* These do what the WAL receiver does with the two parts of an ordinary message. */
extern void walspeed_walreceiver_heard(XLogRecPtr flushed, int64 sent_at);
extern void walspeed_walreceiver_write(const char *wal, Size size, XLogRecPtr at, TimeLineID tli);

#endif							/* WALSPEED_WALRECEIVER_ACCESS_H */
