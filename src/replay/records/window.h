/*-------------------------------------------------------------------------
 *
 * window.h
 *	  The records that are decoded and not yet applied.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_WINDOW_H
#define WALSPEED_REPLAY_WINDOW_H

#include "access/xlogreader.h"

/*
 * Periodic work, which the window runs between records: every few hundred,
 * and after each read that may have waited for WAL. "lsn" is the end of the
 * last record that was handed out.
 */
typedef void (*WalspeedTick) (int64 now_ns, XLogRecPtr lsn);

/* Shows the analysis the records that it will get next. */
typedef void (*WalspeedPreview) (const DecodedXLogRecord **records, int count);

/* The rest is in seams.h. */
extern void walspeed_window_begin(WalspeedTick on_tick, WalspeedPreview on_batch);
extern void walspeed_window_clear(void);

#endif							/* WALSPEED_REPLAY_WINDOW_H */
