/*-------------------------------------------------------------------------
 *
 * skip.h
 *	  Commits a transaction whose new relations have skipped WAL.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_SKIP_H
#define WALSPEED_SKIP_H

#include "walspeed/core/shmem.h"

extern const WalspeedShmem walspeed_skip_shmem;

/* For the startup process. Logs who chooses between logging and syncing. */
extern void walspeed_skip_announce(void);

/*
 * For the view. Returns the size from which this session would sync a lone new
 * relation, or -1 if none skips WAL or PostgreSQL's own code decides.
 */
extern int64 walspeed_skip_break_even_bytes(void);

#endif							/* WALSPEED_SKIP_H */
