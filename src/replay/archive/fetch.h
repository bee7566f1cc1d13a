/*-------------------------------------------------------------------------
 *
 * fetch.h
 *	  Restores WAL segments from the archive before recovery asks for them.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_FETCH_H
#define WALSPEED_FETCH_H

/* Gives up fetches that a reload, or a switch to streaming, has made useless. */
extern void walspeed_fetch_tick(void);

/* Leaves no process and no file. */
extern void walspeed_fetch_end(void);

#endif							/* WALSPEED_FETCH_H */
