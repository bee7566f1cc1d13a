/*-------------------------------------------------------------------------
 *
 * fetch.h
 *	  Restores WAL segments from the archive before recovery asks for them.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_FETCH_H
#define WALSPEED_FETCH_H

/*
 * replay.c calls this at each tick. It gives up fetches that a reload, or a
 * switch to streaming, has made useless.
 */
extern void walspeed_fetch_tick(void);

/*
 * replay.c calls this after redo. It ends all fetches, and removes their
 * files.
 */
extern void walspeed_fetch_end(void);

#endif							/* WALSPEED_FETCH_H */
