/*-------------------------------------------------------------------------
 *
 * status.c
 *	  How an engine writes at present and why, for the log and the views.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "lib/stringinfo.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/medium.h"
#include "walspeed/commit/method.h"
#include "walspeed/commit/tuning/status.h"
#include "walspeed/commit/tuning/tuner.h"
#include "walspeed/core/settings.h"
#include "walspeed/os/clock.h"
#include "walspeed/seams.h"

#define LOG_INTERVAL_NS (60 * NS_PER_S)

static int
us(int64 ns)
{
	return ns / NS_PER_US;
}

static void
append_latencies(StringInfo text, const WalspeedDecision *decision, const char *with, const char *without)
{
	appendStringInfo(text, "a write took %d us %s and %d us %s",
					 us(decision->with.latency_ns), with, us(decision->without.latency_ns), without);
}

static void
append_commits(StringInfo text, const WalspeedDecision *decision, const char *with)
{
	appendStringInfo(text, "%d commits a second waited %d us each %s, and %d waited %d us without",
					 (int) (decision->with.rate / 1000), us(decision->with.wait_ns), with,
					 (int) (decision->without.rate / 1000), us(decision->without.wait_ns));
}

static void
explain_method(StringInfo text, const WalspeedTuning *tuning, WalspeedPlan open)
{
	const WalspeedDecision *direct = &tuning->decisions[WALSPEED_CHOICE_DIRECT];
	const WalspeedDecision *dsync = &tuning->decisions[WALSPEED_CHOICE_DSYNC];
	uint32		block_size;
	WalspeedMethod method = walspeed_engine->method(&block_size);

	appendStringInfo(text, "%s %s (", method.direct ? "direct" : "buffered", walspeed_sync_name(method.sync));
	if (!(open & WALSPEED_PLAN_DIRECT))
		appendStringInfoString(text, walspeed_method_fixed_by() ? walspeed_method_fixed_by() : "as a ring is");
	else if (tuning->settled & WALSPEED_PLAN_OVERLAP)
		appendStringInfoString(text, "only direct writes can overlap");
	else if (tuning->archiving)
		appendStringInfoString(text, "the archiver reads WAL back");
	else if (tuning->files_are_read)
		appendStringInfoString(text, "a WAL sender, logical decoding or the summarizer is reading WAL back");
	else if (direct->measured)
		append_latencies(text, direct, "direct", "buffered");
	else
		appendStringInfoString(text, "nothing reads WAL back");

	if ((open & WALSPEED_PLAN_DSYNC) && method.sync == WALSPEED_SYNC_OPEN_DATASYNC)
	{
		appendStringInfoString(text, ", and ");
		append_latencies(text, dsync, "with open_datasync", "with fdatasync");
	}
	appendStringInfoChar(text, ')');
}

static void
explain_overlap(StringInfo text, const WalspeedTuning *tuning, const WalspeedWriteStatus *status)
{
	const WalspeedDecision *decision = &tuning->decisions[WALSPEED_CHOICE_OVERLAP];
	const char *obstacle = walspeed_engine->refuse_overlap();

	appendStringInfo(text, "; %s (", status->overlaps ? "commits overlap their writes" : "commits take turns to write");
	if (obstacle != NULL)
		appendStringInfoString(text, obstacle);
	else if (tuning->settled & WALSPEED_PLAN_BULK)
		appendStringInfoString(text, "WAL is being written in bulk");
	else if (!decision->measured)
		appendStringInfoString(text, "too few have met to measure the alternative");
	else if (decision->queued)
	{
		appendStringInfoString(text, "the volume is at a cap or queues writes: ");
		append_latencies(text, decision, "beside others", "alone");
	}
	else
		append_commits(text, decision, "with overlap");
	appendStringInfoChar(text, ')');
}

static void
explain_gathering(StringInfo text, const WalspeedTuning *tuning, WalspeedPlan open)
{
	const WalspeedDecision *decision = &tuning->decisions[WALSPEED_CHOICE_GATHER];

	if (!walspeed_may_tune(WALSPEED_TUNE_COMMIT_DELAY))
		appendStringInfoString(text, "; commit_delay sets how long they wait for company");
	else if (open & WALSPEED_PLAN_GATHER)
	{
		appendStringInfo(text, "; they %s for clients that are about to commit", decision->on ? "wait" : "do not wait");
		if (!decision->measured)
			return;
		appendStringInfoString(text, " (");
		append_commits(text, decision, "with waiting");
		appendStringInfoChar(text, ')');
	}
}

static bool
is_tuned(void)
{
	return walspeed_engine_armed() && walspeed_engine->open_choices != NULL && walspeed_medium == WALSPEED_MEDIUM_BLOCK;
}

bool
walspeed_write_status(WalspeedWriteStatus *status)
{
	WalspeedTuning tuning;
	WalspeedPlan open;
	StringInfoData text;

	if (!is_tuned())
		return false;
	walspeed_tuner_read(&tuning);
	open = walspeed_engine->open_choices();

	status->overlaps = (tuning.settled & open & WALSPEED_PLAN_OVERLAP) != 0;
	status->pads = status->overlaps && walspeed_engine->fill_files == NULL;
	status->gathers = (tuning.settled & open & WALSPEED_PLAN_GATHER) != 0;
	status->at_cap = (tuning.settled & WALSPEED_PLAN_ONE_WRITE) != 0;
	status->latency_us = us(tuning.latency_ns);
	status->changes = tuning.changes;

	initStringInfo(&text);
	explain_method(&text, &tuning, open);
	explain_overlap(&text, &tuning, status);
	explain_gathering(&text, &tuning, open);
	status->reason = text.data;

	return true;
}

void
walspeed_write_status_log(void)
{
	static WalspeedPlan logged; /* these three are the worker's */
	static int64 quiet_until_ns;
	static bool begun;
	WalspeedWriteStatus status;
	WalspeedPlan plan;

	if (!is_tuned())
		return;

	/* The start has logged the first plan, and bulk alone is no news. */
	plan = walspeed_tuner_settled_plan() & (walspeed_engine->open_choices() | WALSPEED_PLAN_ONE_WRITE);
	if (!begun)
		logged = plan;
	begun = true;
	if (plan == logged || walspeed_now_ns() < quiet_until_ns || !walspeed_write_status(&status))
		return;

	ereport(LOG, errmsg("walspeed: now writing WAL with %s", status.reason));
	pfree(status.reason);
	logged = plan;
	quiet_until_ns = walspeed_now_ns() + LOG_INTERVAL_NS;
}
