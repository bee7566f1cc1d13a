/*-------------------------------------------------------------------------
 *
 * reads.h
 *	  Decides which pages to read ahead of redo.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_READS_H
#define WALSPEED_REPLAY_READS_H

#include "walspeed/replay/reads/slot.h"
#include "walspeed/replay/stats.h"

/*
 * The startup process's: the pages that redo has found by a guess, which
 * PostgreSQL does not count in pg_stat_io.
 */
extern int64 walspeed_reads_unreported_hits;

extern void walspeed_reads_begin(void);
extern void walspeed_reads_end(void);

/* Each slot goes through these in turn, and slots go through each in order. */
extern void walspeed_reads_examine(WalspeedSlot *slot);
extern void walspeed_reads_await(WalspeedSlot *slot);
extern void walspeed_reads_retire(WalspeedSlot *slot);

extern void walspeed_reads_hint_again(const WalspeedSlot *slot);

extern bool walspeed_reads_want_more(void);
extern bool walspeed_reads_are_full(void);
extern bool walspeed_reads_will_overwrite(const RelFileLocator *file, ForkNumber fork,
										  BlockNumber block);
extern void walspeed_reads_buffer_taken(void);
extern void walspeed_reads_report(int wal_distance);

#endif							/* WALSPEED_REPLAY_READS_H */
