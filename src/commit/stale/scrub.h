/*-------------------------------------------------------------------------
 *
 * scrub.h
 *	  What the server does about the end of WAL when it starts.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_SCRUB_H
#define WALSPEED_SCRUB_H

#include "catalog/pg_control.h"

/* In the startup process, before recovery changes its copy of pg_control. */
extern void walspeed_scrub_startup(const ControlFileData *control);

/* After that: has the operator consented to this recovery's losing WAL? */
extern bool walspeed_wal_is_given_up(void);

#endif							/* WALSPEED_SCRUB_H */
