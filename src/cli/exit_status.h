/*-------------------------------------------------------------------------
 *
 * exit_status.h
 *	  The exit statuses of pg_walspeed.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_EXIT_STATUS_H
#define WALSPEED_EXIT_STATUS_H

/* Scripts rely on these. */
typedef enum WalspeedExit
{
	WALSPEED_EXIT_CLEAR = 0,
	WALSPEED_EXIT_ERROR = 1,
	WALSPEED_EXIT_NEEDS_DRAIN = 2,
	WALSPEED_EXIT_RUNNING = 3,
	WALSPEED_EXIT_UNUSABLE = 4,
	WALSPEED_EXIT_BLOCKED = 5,
} WalspeedExit;

#endif							/* WALSPEED_EXIT_STATUS_H */
