/*-------------------------------------------------------------------------
 *
 * forecast_policy.h
 *	  How long a device takes to make pages and files durable.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_FORECAST_POLICY_H
#define WALSPEED_REPLAY_FORECAST_POLICY_H

#include "walspeed/os/device.h"

/* What a device has lately got done. Starts as all zeros. */
typedef struct WalspeedPace
{
	WalspeedDeviceTotals seen;	/* at the last look */
	double		busy_s;			/* of the evidence that is remembered */
	double		work;			/* done in that time, in small requests */
	double		writes;			/* recent requests to write */
	double		pages_written;	/* by those */
} WalspeedPace;

/* What a checkpoint would have to do. */
typedef struct WalspeedBacklog
{
	double		dirty_pages;	/* in shared buffers */
	double		dirty_runs;		/* of adjacent pages, among those */
	double		other_pages;	/* in the kernel's cache, or yet to be changed */
	double		changed_files;	/* since the last checkpoint */
	double		unchanged_files;	/* that must be synced after a crash */
} WalspeedBacklog;

extern void walspeed_pace_observe(WalspeedPace *pace, const WalspeedDeviceTotals *now);
extern double walspeed_backlog_seconds(const WalspeedBacklog *backlog, const WalspeedPace *pace);

/*
 * Returns how many more pages the rest of redo will leave unwritten, given that
 * their number grew by "growth" over the last "wal_done" bytes of WAL.
 */
extern double walspeed_pages_to_come(double growth, double wal_done, double wal_left, int buffers);

#endif							/* WALSPEED_REPLAY_FORECAST_POLICY_H */
