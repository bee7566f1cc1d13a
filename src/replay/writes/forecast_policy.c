/*-------------------------------------------------------------------------
 *
 * forecast_policy.c
 *	  How long a device takes to make pages and files durable.
 *
 * A device is limited either in requests or in bytes, so work is counted in
 * small requests, and a stream of large ones counts by its bytes. The pace is
 * the work done for each second that the device was busy. Reads count too,
 * since often nothing has been written yet. A device that was busy without
 * being saturated can do more than it has shown, so the forecast errs long.
 *
 *-------------------------------------------------------------------------
 */
#include "c.h"

#include <math.h>

#include "walspeed/replay/writes/forecast_policy.h"

/* A small cloud volume: 3,000 requests or 125 MB a second. */
#define ASSUMED_PACE 3000.0
#define BYTES_PER_REQUEST (125e6 / ASSUMED_PACE)
#define ASSUMED_FLUSH_S 0.0001

/* The assumption counts as this much evidence, so that a few requests cannot overrule it. */
#define ASSUMED_BUSY_S 0.005

/* What came before the latest look counts as at most this much evidence. */
#define REMEMBERED_BUSY_S 0.5
#define REMEMBERED_WRITES 1000.0

/* The pool's pages are a fair sample if they are at least this share of all. */
#define FAIR_SHARE (1.0 / 8)

static double
work_of(double requests, double bytes)
{
	return Max(requests, bytes / BYTES_PER_REQUEST);
}

static void
fade(double *weight, double *amount, double most)
{
	if (*weight <= most)
		return;
	*amount *= most / *weight;
	*weight = most;
}

/* Takes in what the device has done since the last call, or at first since the boot. */
void
walspeed_pace_observe(WalspeedPace *pace, const WalspeedDeviceTotals *now)
{
	const WalspeedDeviceTotals *then = &pace->seen;

	/* The kernel's count of milliseconds wraps around. */
	if (now->busy_s >= then->busy_s && now->requests >= then->requests && now->writes >= then->writes)
	{
		fade(&pace->busy_s, &pace->work, REMEMBERED_BUSY_S);
		pace->busy_s += now->busy_s - then->busy_s;
		pace->work += work_of(now->requests - then->requests, now->bytes - then->bytes);

		fade(&pace->writes, &pace->pages_written, REMEMBERED_WRITES);
		pace->writes += now->writes - then->writes;
		pace->pages_written += (now->bytes_written - then->bytes_written) / BLCKSZ;
	}
	pace->seen = *now;
}

/* Returns the share of the pages that will begin a request, and not follow a neighbour. */
static double
scatter(const WalspeedBacklog *backlog, const WalspeedPace *pace)
{
	double		pages = backlog->dirty_pages + backlog->other_pages;

	/*
	 * If the other pages fall where the pool's did, each further poolful has
	 * the same chance of filling the gap before a page.
	 */
	if (backlog->dirty_pages > pages * FAIR_SHARE)
		return pow(Min(backlog->dirty_runs / backlog->dirty_pages, 1), pages / backlog->dirty_pages);
	return pace->pages_written > pace->writes ? pace->writes / pace->pages_written : 1;
}

double
walspeed_backlog_seconds(const WalspeedBacklog *backlog, const WalspeedPace *pace)
{
	double		pages = backlog->dirty_pages + backlog->other_pages;
	double		per_second = (pace->work + ASSUMED_PACE * ASSUMED_BUSY_S) / (pace->busy_s + ASSUMED_BUSY_S);
	double		flush_s = pace->seen.flushes > 0 ? pace->seen.flush_s / pace->seen.flushes : ASSUMED_FLUSH_S;

	/*
	 * Files are synced one at a time, and one that has changed waits for a
	 * write as well.
	 */
	return work_of(pages * scatter(backlog, pace), pages * BLCKSZ) / per_second +
		(backlog->unchanged_files + 2 * backlog->changed_files) * flush_s;
}

/*
 * Growth cannot go on for long: pages are met again, and once the pool is full
 * they are written during redo, whose own rate then shows the cost.
 */
double
walspeed_pages_to_come(double growth, double wal_done, double wal_left, int buffers)
{
	return growth > 0 ? Min(growth * wal_left / Max(wal_done, 1), buffers) : 0;
}
