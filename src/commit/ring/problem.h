/*-------------------------------------------------------------------------
 *
 * problem.h
 *	  Why a ring cannot be used, and what to do about it.
 *
 * The code that opens, checks and drains rings serves both the server and
 * pg_walspeed, so it returns its errors: a function that takes a problem fills it
 * in when it returns false. That code runs in the data directory.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RING_PROBLEM_H
#define WALSPEED_RING_PROBLEM_H

typedef enum WalspeedRingProblemKind
{
	WALSPEED_RING_IO_ERROR,		/* nothing is lost; try again once it is
								 * mended */
	WALSPEED_RING_LOCKED,
	WALSPEED_RING_MISSING,
	WALSPEED_RING_FOREIGN,		/* not the ring that this directory depends on */
	WALSPEED_RING_TOO_NEW,
	WALSPEED_RING_STALE,		/* the right ring, of another time than the
								 * directory */
	WALSPEED_RING_DAMAGED,
	WALSPEED_RING_UNFENCED,		/* armed for this directory, which has no
								 * fence */

	/* These are about a standby's tail. */
	WALSPEED_RING_TAIL_TOO_NEW,
	WALSPEED_RING_TAIL_DAMAGED,
	WALSPEED_RING_ADOPTED_DAMAGED,
} WalspeedRingProblemKind;

typedef struct WalspeedRingProblem
{
	WalspeedRingProblemKind kind;
	char		cause[3 * MAXPGPATH];
} WalspeedRingProblem;

/* Fills in the problem, and returns false for the caller to pass on. */
extern bool walspeed_ring_fail(WalspeedRingProblem *problem, WalspeedRingProblemKind kind,
							   const char *format,...) pg_attribute_printf(3, 4);

/* Constant text that tells the operator what to do. */
extern const char *walspeed_ring_next_step(const WalspeedRingProblem *problem);

#ifndef FRONTEND

/* Reports the problem in the server. "elevel" is ERROR or higher. */
pg_noreturn extern void walspeed_ring_raise(int elevel, const WalspeedRingProblem *problem);
#endif

#endif							/* WALSPEED_RING_PROBLEM_H */
