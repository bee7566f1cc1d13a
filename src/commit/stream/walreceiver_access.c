/*-------------------------------------------------------------------------
 *
 * walreceiver_access.c
 *	  What walspeed may do with the functions that are private to walreceiver.c.
 *
 * That file includes this one.
 *
 *-------------------------------------------------------------------------
 */
#include "walspeed/commit/stream/walreceiver_access.h"

void
walspeed_walreceiver_heard(XLogRecPtr flushed, int64 sent_at)
{
	ProcessWalSndrMessage(flushed, sent_at);
}

void
walspeed_walreceiver_write(const char *wal, Size size, XLogRecPtr at, TimeLineID tli)
{
	if (size > 0)
		XLogWalRcvWrite(unconstify(char *, wal), size, at, tli);
}
