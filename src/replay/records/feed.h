/*-------------------------------------------------------------------------
 *
 * feed.h
 *	  Takes records from the decoder.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_FEED_H
#define WALSPEED_REPLAY_FEED_H

#include "walspeed/replay/records/decoder.h"

extern bool walspeed_feed_on;

/* While true, records come from the decoder and the stock reader must rest. */
static inline bool
walspeed_feed_is_on(void)
{
	return walspeed_feed_on;
}

extern void walspeed_feed_offer(XLogReaderState *reader);
extern DecodedXLogRecord *walspeed_feed_next(XLogReaderState *reader, bool wait);
extern void walspeed_feed_release(void);
extern void walspeed_feed_stop(void);
extern void walspeed_feed_report(void);

#endif							/* WALSPEED_REPLAY_FEED_H */
