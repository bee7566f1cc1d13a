/*-------------------------------------------------------------------------
 *
 * report.c
 *	  What a view adds to its counters: resets, and the last background error.
 *
 * A reset leaves the counters alone, and only notes their values. So it cannot
 * race with their writers, nor disturb the log's totals and the policies that
 * read them.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/timestamp.h"
#include "walspeed/core/report.h"

/* Set only in a helper, which has its errors noted here. */
static WalspeedReport *own_report;
static emit_log_hook_type next_log_hook;

void
walspeed_report_init(WalspeedReport *report, pg_atomic_uint64 *counters, int num_counters)
{
	Assert(num_counters <= WALSPEED_MAX_COUNTERS);
	for (int i = 0; i < num_counters; i++)
		pg_atomic_init_u64(&counters[i], 0);
	memset(report, 0, sizeof(WalspeedReport));
	report->counters = counters;
	report->num_counters = num_counters;
	SpinLockInit(&report->lock);
	report->base.reset_at = GetCurrentTimestamp();
}

void
walspeed_report_read(WalspeedReport *report, WalspeedReading *reading)
{
	SpinLockAcquire(&report->lock);
	*reading = report->base;
	SpinLockRelease(&report->lock);

	/*
	 * The counters only grow, and we read them after the base, so no
	 * difference is negative.
	 */
	for (int i = 0; i < report->num_counters; i++)
		reading->counts[i] = pg_atomic_read_u64(&report->counters[i]) - reading->counts[i];
}

void
walspeed_report_reset(WalspeedReport *report)
{
	WalspeedReading base = {.reset_at = GetCurrentTimestamp()};

	for (int i = 0; i < report->num_counters; i++)
		base.counts[i] = pg_atomic_read_u64(&report->counters[i]);

	SpinLockAcquire(&report->lock);
	report->base = base;
	SpinLockRelease(&report->lock);
}

/* Allocates nothing and keeps errno, since it runs amid error reports. */
void
walspeed_report_error(WalspeedReport *report, const char *format,...)
{
	int			save_errno = errno;
	char		error[WALSPEED_ERROR_LENGTH] = {0};
	TimestampTz now;
	va_list		arguments;

	va_start(arguments, format);
	vsnprintf(error, sizeof(error), format, arguments);
	va_end(arguments);
	now = GetCurrentTimestamp();

	SpinLockAcquire(&report->lock);
	report->base.errors++;
	report->base.error_at = now;
	memcpy(report->base.error, error, sizeof(error));
	SpinLockRelease(&report->lock);
	errno = save_errno;
}

/* A PANIC takes shared memory with it, and may come of this very spinlock. */
static void
note_logged_error(ErrorData *edata)
{
	if ((edata->elevel == ERROR || edata->elevel == FATAL) && edata->message != NULL)
		walspeed_report_error(own_report, "%s", edata->message);
	if (next_log_hook)
		next_log_hook(edata);
}

void
walspeed_report_own_errors(WalspeedReport *report)
{
	Assert(own_report == NULL);
	own_report = report;
	next_log_hook = emit_log_hook;
	emit_log_hook = note_logged_error;
}
