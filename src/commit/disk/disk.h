/*-------------------------------------------------------------------------
 *
 * disk.h
 *	  The commit engine for ordinary disks.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_DISK_H
#define WALSPEED_DISK_H

#include "walspeed/commit/engine.h"

extern const WalspeedEngine walspeed_disk_engine;

#endif							/* WALSPEED_DISK_H */
