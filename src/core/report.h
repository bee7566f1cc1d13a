/*-------------------------------------------------------------------------
 *
 * report.h
 *	  What a view adds to its counters: resets, and the last background error.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPORT_H
#define WALSPEED_REPORT_H

#include "datatype/timestamp.h"
#include "port/atomics.h"
#include "storage/spin.h"

#define WALSPEED_MAX_COUNTERS 128
#define WALSPEED_ERROR_LENGTH 512

typedef struct WalspeedReading
{
	TimestampTz reset_at;
	uint64		counts[WALSPEED_MAX_COUNTERS];
	uint64		errors;
	TimestampTz error_at;
	char		error[WALSPEED_ERROR_LENGTH];	/* in no particular encoding */
} WalspeedReading;

/* In shared memory. */
typedef struct WalspeedReport
{
	pg_atomic_uint64 *counters;
	int			num_counters;
	slock_t		lock;			/* protects "base" */
	WalspeedReading base;		/* with the counts as of the last reset */
} WalspeedReport;

/* For a shared-memory initializer. It also sets the counters to zero. */
extern void walspeed_report_init(WalspeedReport *report, pg_atomic_uint64 *counters, int num_counters);

/* What has happened since the last reset. */
extern void walspeed_report_read(WalspeedReport *report, WalspeedReading *reading);
extern void walspeed_report_reset(WalspeedReport *report);

/* Notes a failure that the server carries on after. Logging is up to the caller. */
extern void walspeed_report_error(WalspeedReport *report, const char *format,...) pg_attribute_printf(2, 3);

/*
 * A helper calls this once, to have every error that it logs from then on
 * noted.
 */
extern void walspeed_report_own_errors(WalspeedReport *report);

#endif							/* WALSPEED_REPORT_H */
