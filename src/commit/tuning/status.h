/*-------------------------------------------------------------------------
 *
 * status.h
 *	  How an engine writes at present and why, for the log and the views.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_STATUS_H
#define WALSPEED_STATUS_H

typedef struct WalspeedWriteStatus
{
	bool		overlaps;		/* a commit may start a write beside another */
	bool		pads;
	bool		gathers;		/* commits wait for company, by measurement */
	bool		at_cap;			/* the volume was measured to queue writes */
	int64		latency_us;		/* of one write, or 0 until that is known */
	uint64		changes;		/* of the plan, since the server started */
	char	   *reason;			/* all of that in words, palloc'd */
} WalspeedWriteStatus;

/* Returns false, and sets nothing, unless an engine that is tuned is writing WAL. */
extern bool walspeed_write_status(WalspeedWriteStatus *status);

/* For the worker, each round. It logs a new plan, but not more than once a minute. */
extern void walspeed_write_status_log(void);

#endif							/* WALSPEED_STATUS_H */
