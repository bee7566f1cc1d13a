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

/*
 * For an engine's examine callback. "path" is for a scratch file on the
 * storage in question. "decoded" says that logical decoding reads the files
 * back, which direct writes would leave uncached.
 */
extern void walspeed_method_choose(const char *path, bool decoded);

/* What was found. The description is palloc'd, and the rest lasts for ever. */
extern const char *walspeed_method_describe(uint32 block_size);
extern const WalspeedDevice *walspeed_method_device(void);
extern bool walspeed_method_overlap_pays(void);

/* Returns why O_DIRECT with no flush would not be durable here, or NULL. */
extern const char *walspeed_method_refuse_open_direct(void);

/*
 * The method under this process's present settings, and its unit of writing.
 * Just after a reload, two processes may disagree.
 */
extern WalspeedMethod walspeed_method(uint32 *block_size);

/*
 * These go around a write and its flush. On some file systems they hold
 * WALWriteLock, so the caller must not.
 */
extern void walspeed_method_begin_write(void);
extern void walspeed_method_end_write(void);

#endif							/* WALSPEED_METHOD_H */
