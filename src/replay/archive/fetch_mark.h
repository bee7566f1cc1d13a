/*-------------------------------------------------------------------------
 *
 * fetch_mark.h
 *	  A file that tells a later start of our fetches.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_FETCH_MARK_H
#define WALSPEED_FETCH_MARK_H

#include "access/xlog_internal.h"

/* A segment that a restore_command has restored. */
typedef struct WalspeedWitness
{
	char		name[MAXFNAMELEN];	/* empty if there is none */
	uint32		command_hash;
} WalspeedWitness;

/* For the startup process. Writing sets errno if it fails. */
extern bool walspeed_fetch_mark_write(const WalspeedWitness *witness);
extern bool walspeed_fetch_mark_read(WalspeedWitness *witness, int64 *age_ns);
extern void walspeed_fetch_mark_remove(void);

/* Is a command still running that a supervisor, of this start or an earlier one, could not end? */
extern bool walspeed_fetch_mark_is_held(void);

/* For supervisors. The hold lasts until the caller exits. */
extern void walspeed_fetch_mark_touch(void);
extern void walspeed_fetch_mark_hold(void);

#endif							/* WALSPEED_FETCH_MARK_H */
