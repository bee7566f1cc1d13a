/*-------------------------------------------------------------------------
 *
 * method.h
 *	  Decides how the disk engine makes a write durable.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_METHOD_H
#define WALSPEED_METHOD_H

#include "walspeed/os/sync_method.h"

extern void walspeed_disk_method_choose(void);
extern const char *walspeed_disk_method_describe(void);
extern const char *walspeed_disk_refuse_open_direct(void);

/* The method under this process's present settings. */
extern WalspeedMethod walspeed_disk_method(uint32 *block_size);

#endif							/* WALSPEED_METHOD_H */
