/*-------------------------------------------------------------------------
 *
 * method.h
 *	  Decides how a write to a block device is made durable.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_METHOD_H
#define WALSPEED_METHOD_H

#include "walspeed/commit/tuning/tuning_policy.h"
#include "walspeed/os/sync_method.h"

/*
 * For an engine's examine callback. "path" is for an empty scratch file on the
 * storage in question, which is gone again on return.
 */
extern void walspeed_method_examine(const char *path);

/* What was found. It lasts for ever. */
extern const WalspeedDevice *walspeed_method_device(void);

/* Returns why O_DIRECT with no flush would not be durable here, or NULL. */
extern const char *walspeed_method_refuse_open_direct(void);

/*
 * The rest answers under this process's present settings. Just after a reload,
 * two processes may disagree.
 */

/* The method under that plan, and its unit of writing. */
extern WalspeedMethod walspeed_method(WalspeedPlan plan, uint32 *block_size);

/* The choices of method that the operator and the storage leave to the tuner. */
extern WalspeedPlan walspeed_method_open_choices(void);

/* Returns why direct or buffered is not one of them, or NULL. */
extern const char *walspeed_method_fixed_by(void);

/* Returns why no write may overlap another on this storage, or NULL. */
extern const char *walspeed_method_refuse_overlap(void);

/* For the log, at the start. The result is palloc'd. */
extern const char *walspeed_method_describe(WalspeedMethod method, uint32 block_size);

/*
 * These go around a write and its flush. On some file systems they hold
 * WALWriteLock, so the caller must not.
 */
extern void walspeed_method_begin_write(void);
extern void walspeed_method_end_write(void);

#endif							/* WALSPEED_METHOD_H */
