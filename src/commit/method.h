/*-------------------------------------------------------------------------
 *
 * method.h
 *	  Decides how a write to a block device is made durable.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_METHOD_H
#define WALSPEED_METHOD_H

#include "walspeed/os/sync_method.h"

/* "path" is for a scratch file. "decoded" says that logical decoding reads the files back. */
extern void walspeed_method_choose(const char *path, bool decoded);

extern const char *walspeed_method_describe(uint32 block_size);
extern const WalspeedDevice *walspeed_method_device(void);
extern bool walspeed_method_overlap_pays(void);
extern const char *walspeed_method_refuse_open_direct(void);

/* The method under this process's present settings. */
extern WalspeedMethod walspeed_method(uint32 *block_size);

/* These go around a write and its flush. */
extern void walspeed_method_begin_write(void);
extern void walspeed_method_end_write(void);

#endif							/* WALSPEED_METHOD_H */
