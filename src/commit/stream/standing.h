/*-------------------------------------------------------------------------
 *
 * standing.h
 *	  Whether each stream of WAL is sent early, and if not, why.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_STANDING_H
#define WALSPEED_STANDING_H

#include "walspeed/core/shmem.h"

typedef enum WalspeedStanding
{
	WALSPEED_EARLY_UNWANTED,	/* there is nothing to say */

	/* Of a WAL sender */
	WALSPEED_EARLY_SENDING,
	WALSPEED_EARLY_OFF_HERE,
	WALSPEED_EARLY_NOT_OFFERED,
	WALSPEED_EARLY_OTHER_VERSION,
	WALSPEED_EARLY_CASCADING,
	WALSPEED_EARLY_NOT_SYNCHRONOUS,
	WALSPEED_EARLY_SEVERAL_NEEDED,
	WALSPEED_EARLY_WRONG_ENGINE,
	WALSPEED_EARLY_NO_MARKER,

	/* Of the WAL receiver, from here on */
	WALSPEED_EARLY_RECEIVING,
	WALSPEED_EARLY_NO_RING,
	WALSPEED_EARLY_RING_DECLINED,
	WALSPEED_EARLY_TAIL_HELD,
	WALSPEED_EARLY_INCONSISTENT,
	WALSPEED_EARLY_OFFERED,		/* a moment ago */
	WALSPEED_EARLY_NOT_ACCEPTED,

	WALSPEED_NUM_STANDINGS,
} WalspeedStanding;

/* Both are NULL where early WAL is in force, or unwanted. */
typedef struct WalspeedObstacle
{
	const char *cause;			/* a clause */
	const char *advice;			/* sentences, or NULL if there is nothing to
								 * do */
} WalspeedObstacle;

extern const WalspeedObstacle walspeed_obstacles[WALSPEED_NUM_STANDINGS];

extern const WalspeedShmem walspeed_standing_shmem;

/* For a WAL sender or receiver. It logs a change, and lapses when the process exits. */
extern void walspeed_standing_set(WalspeedStanding standing);

/* How many processes have that standing. It is one load, and safe anywhere. */
extern int	walspeed_standing_count(WalspeedStanding standing);

#endif							/* WALSPEED_STANDING_H */
