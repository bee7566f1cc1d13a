/*-------------------------------------------------------------------------
 *
 * advice.c
 *	  Gathers the facts for pg_walspeed_advice, which diagnosis_policy.c judges.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "access/xlogprefetcher.h"
#include "common/string.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "replication/syncrep.h"
#include "storage/bufmgr.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"
#include "walspeed/commit/medium.h"
#include "walspeed/commit/stream/standing.h"
#include "walspeed/core/settings.h"
#include "walspeed/core/stats.h"
#include "walspeed/extension/diagnosis_policy.h"
#include "walspeed/extension/in_force.h"
#include "walspeed/os/clock.h"
#include "walspeed/replay/stats.h"

PG_FUNCTION_INFO_V1(pg_get_walspeed_advice);

static WalspeedSetup
gather_setup(const WalspeedInForce *in_force)
{
	WalspeedSetup setup = {
		.engine = in_force->name,
		.engine_reason = in_force->reason,
		.declined = walspeed_engine_has_declined(),
		.fsync_off = !enableFsync,
		.asynchronous = synchronous_commit == SYNCHRONOUS_COMMIT_OFF,
		.preallocation_off = walspeed_preallocate_mb == 0,
	};
	WalspeedSync sync = in_force->method.sync;

	if (in_force->engine == NULL)
		return setup;
	setup.method = in_force->tuned ? in_force->status.reason : walspeed_sync_name(sync);
	setup.in_memory = walspeed_medium != WALSPEED_MEDIUM_BLOCK;
	setup.emulated = walspeed_medium == WALSPEED_MEDIUM_EMULATED;
	setup.fixed_method = !walspeed_sync_is_mapped(sync) && !walspeed_may_tune(WALSPEED_TUNE_WAL_SYNC_METHOD);

	/* Only the engine that forms groups has the other choices. */
	if (in_force->engine->delays_commits)
	{
		setup.fixed_delay = !walspeed_may_tune(WALSPEED_TUNE_COMMIT_DELAY);
		setup.fixed_padding = !walspeed_padding;
	}
	return setup;
}

static WalspeedTally
tally(uint64 count, uint64 ns)
{
	WalspeedTally result = {count, (double) ns / NS_PER_S};

	return result;
}

static double
seconds_since(TimestampTz then)
{
	return (double) Max(GetCurrentTimestamp() - then, 0) / USECS_PER_SEC;
}

/* No lock is taken, since the count is stale at once in any case. */
static int
count_waiting_for_standby(void)
{
	int			count = 0;

	for (int i = 0; i < ProcGlobal->allProcCount; i++)
		count += GetPGProcByNumber(i)->syncRepState == SYNC_REP_WAITING;
	return count;
}

static int
count_missing_standbys(void)
{
	SyncRepStandbyData *standbys;

	return SyncRepConfig ? Max(SyncRepConfig->num_sync - SyncRepGetCandidateStandbys(&standbys), 0) : 0;
}

static WalspeedCommitFacts
gather_commits(const WalspeedInForce *in_force)
{
	WalspeedReading reading;
	const uint64 *counts = reading.counts;
	WalspeedCommitFacts facts = {0};
	uint64		timed_writes = 0;

	walspeed_stats_read_recent(&reading);
	for (int i = 0; i < WALSPEED_LATENCY_BUCKETS; i++)
		timed_writes += counts[WALSPEED_FLUSH_LATENCIES + i];

	facts.seconds = seconds_since(reading.reset_at);
	facts.commits = counts[WALSPEED_COMMITS];
	facts.waits = tally(counts[WALSPEED_TIMED_COMMITS], counts[WALSPEED_COMMIT_WAIT_NS]);
	facts.concurrent = counts[WALSPEED_CONCURRENT_COMMITS];
	facts.writes = counts[WALSPEED_WRITES];
	facts.overlapped = counts[WALSPEED_OVERLAPPED_WRITES];
	facts.timed_writes = tally(timed_writes, counts[WALSPEED_WRITE_NS]);
	facts.stalls = tally(counts[WALSPEED_STALLS], counts[WALSPEED_STALL_TIME_US] * NS_PER_US);
	facts.ring_stalls = counts[WALSPEED_RING_STALLS];
	facts.standby_waits = tally(counts[WALSPEED_STANDBY_WAITS], counts[WALSPEED_STANDBY_WAIT_NS]);
	facts.write_seconds = (double) in_force->status.latency_us / USECS_PER_SEC;
	facts.capped = in_force->status.at_cap;
	facts.waiting_for_standby = count_waiting_for_standby();
	facts.standbys_missing = count_missing_standbys();
	return facts;
}

static WalspeedReplayFacts
gather_replay(void)
{
	WalspeedReplayStats *stats = walspeed_replay_stats;
	WalspeedReading reading;
	WalspeedReplayFacts facts = {.enabled = walspeed_replay_enabled};

	walspeed_report_read(&stats->report, &reading);
	facts.seconds = seconds_since(reading.reset_at);
	facts.bytes = reading.counts[WALSPEED_REPLAY_WAL_BYTES];
	facts.stalls = tally(reading.counts[WALSPEED_REPLAY_STALLS],
						 reading.counts[WALSPEED_REPLAY_STALL_TIME_US] * NS_PER_US);
	facts.reads_off = recovery_prefetch == RECOVERY_PREFETCH_OFF || maintenance_io_concurrency == 0;
	facts.at_set_depth = !walspeed_may_tune(WALSPEED_TUNE_MAINTENANCE_IO_CONCURRENCY) &&
		stats->depth >= maintenance_io_concurrency;
	return facts;
}

static WalspeedDiagnosis
diagnose(void)
{
	WalspeedInForce in_force = walspeed_in_force();
	WalspeedSetup setup = gather_setup(&in_force);

	if (RecoveryInProgress())
	{
		WalspeedReplayFacts facts = gather_replay();

		return walspeed_diagnose_standby(&setup, &facts);
	}
	else
	{
		WalspeedCommitFacts facts = gather_commits(&in_force);

		return walspeed_diagnose_primary(&setup, &facts);
	}
}

static void
put_row(ReturnSetInfo *result, const char *topic, const char *finding, const char *advice)
{
	/*
	 * A reason may hold a path or a system message, whose encoding is
	 * unknown.
	 */
	Datum		values[] = {
		CStringGetTextDatum(topic),
		CStringGetTextDatum(pg_clean_ascii(finding, 0)),
		CStringGetTextDatum(advice ? advice : ""),
	};
	bool		nulls[] = {false, false, advice == NULL};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

/* The WAL senders and the receiver have judged this already, and logged the same words. */
static void
put_early_wal(ReturnSetInfo *result)
{
	const char *topic = "early_wal";
	int			streams = 0;

	for (WalspeedStanding standing = 0; standing < WALSPEED_NUM_STANDINGS; standing++)
	{
		const WalspeedObstacle *obstacle = &walspeed_obstacles[standing];
		int			count = walspeed_standing_count(standing);
		const char *standbys = psprintf("%d standby%s", count, count == 1 ? "" : "s");

		streams += count;
		if (count == 0)
			continue;
		if (standing == WALSPEED_EARLY_SENDING)
			put_row(result, topic, psprintf("WAL is sent early to %s.", standbys), NULL);
		else if (standing == WALSPEED_EARLY_RECEIVING)
			put_row(result, topic, "WAL is received early.", NULL);
		else if (standing < WALSPEED_EARLY_RECEIVING)
			put_row(result, topic, psprintf("WAL is not sent early to %s, because %s.", standbys, obstacle->cause), obstacle->advice);
		else
			put_row(result, topic, psprintf("WAL is not received early, because %s.", obstacle->cause), obstacle->advice);
	}
	if (streams == 0 && walspeed_early_wal)
		put_row(result, topic,
				RecoveryInProgress() ? "WAL is not received early, because this server is not streaming from a primary." :
				"WAL is not sent early, because no synchronous standby is connected.", NULL);
}

Datum
pg_get_walspeed_advice(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	WalspeedDiagnosis diagnosis = diagnose();

	InitMaterializedSRF(fcinfo, 0);
	for (int i = 0; i < diagnosis.count; i++)
		put_row(result, diagnosis.remarks[i].topic, diagnosis.remarks[i].finding, diagnosis.remarks[i].advice);
	put_early_wal(result);
	return (Datum) 0;
}
