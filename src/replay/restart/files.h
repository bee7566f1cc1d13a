/*-------------------------------------------------------------------------
 *
 * files.h
 *	  Gives relation files the sizes that stock's redo would have.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RESTART_FILES_H
#define WALSPEED_RESTART_FILES_H

#include "walspeed/replay/restart/chains.h"

/* For the startup process. */
extern void walspeed_settle_relation(const RelFileLocator *locator);
extern void walspeed_settle_all(void);

#endif							/* WALSPEED_RESTART_FILES_H */
