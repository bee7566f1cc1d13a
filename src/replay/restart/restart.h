/*-------------------------------------------------------------------------
 *
 * restart.h
 *	  Recovers from a crash page by page.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RESTART_H
#define WALSPEED_RESTART_H

#include "catalog/pg_control.h"

/* For the startup process, in this order. */
extern void walspeed_restart_startup(const ControlFileData *control, bool wal_given_up);
extern void walspeed_restart_begin(XLogRecPtr lsn);
extern bool walspeed_restart_end(void);

/* For any process. */
extern bool walspeed_restart_seconds_left(double *seconds);

#endif							/* WALSPEED_RESTART_H */
