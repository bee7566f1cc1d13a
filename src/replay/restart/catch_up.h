/*-------------------------------------------------------------------------
 *
 * catch_up.h
 *	  Rebuilds all the pending pages.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RESTART_CATCH_UP_H
#define WALSPEED_RESTART_CATCH_UP_H

#include "walspeed/core/shmem.h"

extern const WalspeedShmem walspeed_catch_up_shmem;

/* For the startup process. */
extern void walspeed_catch_up_begin(void);
extern void walspeed_catch_up_complete(void);
extern void walspeed_catch_up_hurry(void);
extern void walspeed_catch_up_in_background(void);

/* For the table of helpers. */
extern int	walspeed_rebuilder_count(void);
extern void walspeed_rebuilder_begin(void);
extern long walspeed_rebuilder_work(void);

/* For any process. */
extern double walspeed_catch_up_seconds(uint64 records, uint32 pages);
extern double walspeed_catch_up_seconds_left(void);

#endif							/* WALSPEED_RESTART_CATCH_UP_H */
