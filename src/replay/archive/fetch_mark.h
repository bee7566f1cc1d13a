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

/*
 * These are for the startup process. Writing sets errno if it fails. Reading
 * returns false if there is no usable mark, and otherwise gives the time
 * since the last fetch.
 */
extern bool walspeed_fetch_mark_write(const WalspeedWitness *witness);
extern bool walspeed_fetch_mark_read(WalspeedWitness *witness, int64 *age_ns);
extern void walspeed_fetch_mark_remove(void);

/* A command that a supervisor, of this start or an earlier one, could not end. */
typedef enum WalspeedSurvivor
{
	WALSPEED_SURVIVOR_NONE,
	WALSPEED_SURVIVOR_UNRELATED,
	WALSPEED_SURVIVOR_LATER,	/* it fetches a later segment */
	WALSPEED_SURVIVOR_SAME,		/* it fetches this very file */
} WalspeedSurvivor;

/* Of those that still run, the one that bears most on the file of that name. */
extern WalspeedSurvivor walspeed_fetch_mark_survivor(const char *name);

/*
 * For supervisors. The hold lasts until the caller exits. "name" is the segment being
 * fetched, or NULL if the command has exited and only left something running.
 */
extern void walspeed_fetch_mark_touch(void);
extern void walspeed_fetch_mark_hold(const char *name);

#endif							/* WALSPEED_FETCH_MARK_H */
