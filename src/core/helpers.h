/*-------------------------------------------------------------------------
 *
 * helpers.h
 *	  walspeed's background processes.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_HELPERS_H
#define WALSPEED_HELPERS_H

#include "walspeed/core/shmem.h"

typedef enum WalspeedHelper
{
	WALSPEED_WORKER,
	WALSPEED_DECODER,
	WALSPEED_CLEANER,
	WALSPEED_REBUILDER,
	WALSPEED_NUM_ROLES,
} WalspeedHelper;

/* What the helpers of one kind do. walspeed.c has the table. */
typedef struct WalspeedRole
{
	const char *name;			/* for ps and pg_stat_activity */
	const char *wait_event;
	bool		on_demand;		/* runs only once it is summoned */

	/*
	 * Dropping a database waits for every such process to close its files, so
	 * the others are left out of that.
	 */
	bool		opens_relations;

	/* In the postmaster: how many processes to keep slots for. */
	int			(*count) (void);

	/* In each new process, before any work. */
	void		(*begin) (void);

	/* Does some work, and returns for how many milliseconds to sleep, or -1. */
	long		(*work) (void);
} WalspeedRole;

extern const WalspeedShmem walspeed_helpers_shmem;

/* In the postmaster. The table is indexed by WalspeedHelper, and must last. */
extern void walspeed_helpers_register(const WalspeedRole *table);

/* Starts a role's helpers, or has them exit. Neither waits. */
extern void walspeed_helper_summon(WalspeedHelper role);
extern void walspeed_helper_dismiss(WalspeedHelper role);

/* Whether the server last restarted because one of them crashed. */
extern bool walspeed_helper_caused_restart(WalspeedHelper role);

/* These are safe in a critical section. Waking returns false if none runs. */
extern int	walspeed_helpers_running(WalspeedHelper role);
extern bool walspeed_helper_wake(WalspeedHelper role);

/*
 * For news that comes too often to wake a helper each time. A helper calls the
 * first before a long sleep, and then looks for work once more. Whoever has made
 * work, with a barrier, calls the second, which is one load unless it dozes.
 */
extern void walspeed_helper_doze(void);
extern void walspeed_helper_rouse(WalspeedHelper role);

/* In a helper. */
extern bool walspeed_helper_must_stop(void);
extern void walspeed_helper_sleep(long timeout_ms);

#endif							/* WALSPEED_HELPERS_H */
