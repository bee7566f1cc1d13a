/*-------------------------------------------------------------------------
 *
 * views.c
 *	  The functions behind pg_stat_walspeed and pg_stat_walspeed_replay.
 *
 * Columns are matched by name, so that this library serves the SQL of every
 * earlier version of the extension.
 *
 *	in_force.c			who writes WAL, and how
 *	advice.c			the facts for pg_walspeed_advice
 *	diagnosis_policy.c	what follows from them
 *
 * docs/monitoring.md describes the views.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xlog.h"
#include "catalog/pg_proc.h"
#include "common/string.h"
#include "executor/spi.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "replication/walreceiver.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/pg_lsn.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/medium.h"
#include "walspeed/commit/stream/standing.h"
#include "walspeed/commit/tail/tail.h"
#include "walspeed/core/helpers.h"
#include "walspeed/core/settings.h"
#include "walspeed/core/stats.h"
#include "walspeed/extension/in_force.h"
#include "walspeed/os/clock.h"
#include "walspeed/replay/restart/chains.h"
#include "walspeed/replay/restart/restart.h"
#include "walspeed/replay/state.h"
#include "walspeed/replay/stats.h"
#include "walspeed/skip/skip.h"

PG_MODULE_MAGIC_EXT(.name = "walspeed",.version = PG_VERSION);

PG_FUNCTION_INFO_V1(pg_stat_get_walspeed);
PG_FUNCTION_INFO_V1(pg_stat_get_walspeed_1_1);
PG_FUNCTION_INFO_V1(pg_stat_get_walspeed_replay);
PG_FUNCTION_INFO_V1(pg_stat_get_walspeed_replay_1_1);
PG_FUNCTION_INFO_V1(pg_stat_reset_walspeed);
PG_FUNCTION_INFO_V1(pg_stat_reset_walspeed_replay);

typedef struct Row
{
	TupleDesc	columns;
	Datum	   *values;
	bool	   *nulls;
} Row;

/* Does nothing if this version of the SQL has no such column. */
static void
set_column(Row *row, const char *name, Oid type, Datum value)
{
	int			number = SPI_fnumber(row->columns, name);

	if (number <= 0)
		return;
	if (TupleDescAttr(row->columns, number - 1)->atttypid != type)
		elog(ERROR, "column \"%s\" has the wrong type", name);
	row->values[number - 1] = value;
	row->nulls[number - 1] = false;
}

static Row
null_row(FunctionCallInfo fcinfo)
{
	Row			row;

	if (get_call_result_type(fcinfo, NULL, &row.columns) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");
	row.values = palloc0_array(Datum, row.columns->natts);
	row.nulls = palloc_array(bool, row.columns->natts);
	memset(row.nulls, true, row.columns->natts * sizeof(bool));
	return row;
}

static Datum
row_datum(const Row *row)
{
	return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(row->columns), row->values, row->nulls));
}

/* For text that may hold a path or a system message, whose encoding is unknown. */
static void
set_message(Row *row, const char *name, const char *message)
{
	set_column(row, name, TEXTOID, CStringGetTextDatum(pg_clean_ascii(message, 0)));
}

static void
set_microseconds(Row *row, const char *name, uint64 ns)
{
	set_column(row, name, INT8OID, Int64GetDatum(ns / NS_PER_US));
}

static void
set_histogram(Row *row, const char *name, const uint64 *counts, int buckets)
{
	Datum	   *elements = palloc_array(Datum, buckets);

	for (int i = 0; i < buckets; i++)
		elements[i] = Int64GetDatum(counts[i]);
	set_column(row, name, INT8ARRAYOID, PointerGetDatum(construct_array_builtin(elements, buckets, INT8OID)));
}

/* The columns that both views have, and the counters with these names. */
static void
set_reading(Row *row, const WalspeedReading *reading, const char *const *names, int count)
{
	for (int i = 0; i < count; i++)
		set_column(row, names[i], INT8OID, Int64GetDatum(reading->counts[i]));
	set_column(row, "errors", INT8OID, Int64GetDatum(reading->errors));
	if (reading->errors > 0)
	{
		set_message(row, "last_error", reading->error);
		set_column(row, "last_error_time", TIMESTAMPTZOID, TimestampTzGetDatum(reading->error_at));
	}
	set_column(row, "stats_reset", TIMESTAMPTZOID, TimestampTzGetDatum(reading->reset_at));
}

static void
set_status(Row *row, const WalspeedWriteStatus *status)
{
	set_message(row, "method_reason", status->reason);
	set_column(row, "method_changes", INT8OID, Int64GetDatum(status->changes));
	set_column(row, "overlapping", BOOLOID, BoolGetDatum(status->overlaps));
	set_column(row, "padding", BOOLOID, BoolGetDatum(status->pads));
	set_column(row, "gathering", BOOLOID, BoolGetDatum(status->gathers));
	set_column(row, "at_cap", BOOLOID, BoolGetDatum(status->at_cap));
	if (status->latency_us > 0)
		set_column(row, "device_latency_us", INT8OID, Int64GetDatum(status->latency_us));
}

static void
set_engine(Row *row)
{
	WalspeedInForce in_force = walspeed_in_force();

	set_column(row, "engine", TEXTOID, CStringGetTextDatum(in_force.name));
	set_message(row, "engine_reason", in_force.reason);
	if (in_force.engine == NULL)
		return;

	set_column(row, "medium", TEXTOID, CStringGetTextDatum(walspeed_medium_name()));
	set_column(row, "sync_method", TEXTOID, CStringGetTextDatum(walspeed_sync_name(in_force.method.sync)));
	set_column(row, "direct_io", BOOLOID, BoolGetDatum(in_force.method.direct));
	set_column(row, "block_size", INT4OID, Int32GetDatum(in_force.block_size));
	set_column(row, "worker_running", BOOLOID, BoolGetDatum(walspeed_helpers_running(WALSPEED_WORKER) > 0));
	if (in_force.tuned)
		set_status(row, &in_force.status);
}

static void
set_positions(Row *row)
{
	XLogRecPtr	drained = InvalidXLogRecPtr;
	XLogRecPtr	durable;

	if (walspeed_engine && walspeed_engine->backlog)
	{
		WalspeedBacklog backlog;

		if (walspeed_engine->backlog(&backlog))
		{
			drained = backlog.drained;
			set_column(row, "drained_lsn", LSNOID, LSNGetDatum(drained));
		}
		set_column(row, "ring_bytes", INT8OID, Int64GetDatum(backlog.capacity));
		set_column(row, "ring_used_bytes", INT8OID, Int64GetDatum(backlog.used));
	}

	set_column(row, "tail_bytes", INT8OID, Int64GetDatum(walspeed_tail_bytes()));

	/* A WAL receiver drains a moment before it announces its flush. */
	durable = RecoveryInProgress() ? GetWalRcvFlushRecPtr(NULL, NULL) : GetFlushRecPtr(NULL);
	durable = Max(durable, drained);
	if (durable != InvalidXLogRecPtr)
		set_column(row, "durable_lsn", LSNOID, LSNGetDatum(durable));
}

/*
 * No lock covers a whole row, so its columns may be of slightly different
 * moments.
 */
Datum
pg_stat_get_walspeed(PG_FUNCTION_ARGS)
{
	Row			row = null_row(fcinfo);
	int64		break_even = walspeed_skip_break_even_bytes();
	WalspeedReading reading;

	set_engine(&row);
	set_positions(&row);
	set_column(&row, "early_wal", BOOLOID,
			   BoolGetDatum(walspeed_standing_count(WALSPEED_EARLY_SENDING) + walspeed_standing_count(WALSPEED_EARLY_RECEIVING) > 0));
	if (break_even >= 0)
		set_column(&row, "skip_break_even_bytes", INT8OID, Int64GetDatum(break_even));
	set_column(&row, "max_in_flight", INT8OID, Int64GetDatum(pg_atomic_read_u64(&walspeed_stats->max_in_flight)));
	set_column(&row, "write_latency_us", INT8OID,
			   Int64GetDatum(pg_atomic_read_u64(&walspeed_stats->write_latency_us)));

	walspeed_report_read(&walspeed_stats->report, &reading);
	set_reading(&row, &reading, walspeed_counter_names, WALSPEED_NUM_PLAIN_COUNTERS);
	set_histogram(&row, "group_sizes", &reading.counts[WALSPEED_GROUP_SIZES], WALSPEED_GROUP_BUCKETS);
	set_histogram(&row, "flush_latency_us", &reading.counts[WALSPEED_FLUSH_LATENCIES], WALSPEED_LATENCY_BUCKETS);
	set_histogram(&row, "commit_wait_us", &reading.counts[WALSPEED_COMMIT_WAITS], WALSPEED_LATENCY_BUCKETS);
	set_microseconds(&row, "write_time_us", reading.counts[WALSPEED_WRITE_NS]);
	set_microseconds(&row, "commit_wait_time_us", reading.counts[WALSPEED_COMMIT_WAIT_NS]);
	set_microseconds(&row, "standby_wait_time_us", reading.counts[WALSPEED_STANDBY_WAIT_NS]);

	PG_RETURN_DATUM(row_datum(&row));
}

/*
 * The columns that version 1.1 added are for whoever may call the function that
 * has the others. The update script says why the privilege is checked here.
 */
static void
require_right_to_call(FunctionCallInfo fcinfo, const char *name)
{
	Oid			function = GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(name),
										   PointerGetDatum(buildoidvector(NULL, 0)),
										   ObjectIdGetDatum(get_func_namespace(fcinfo->flinfo->fn_oid)));
	AclResult	result = object_aclcheck(ProcedureRelationId, function, GetUserId(), ACL_EXECUTE);

	if (result != ACLCHECK_OK)
		aclcheck_error(result, OBJECT_FUNCTION, name);
}

Datum
pg_stat_get_walspeed_1_1(PG_FUNCTION_ARGS)
{
	require_right_to_call(fcinfo, "pg_stat_get_walspeed");
	return pg_stat_get_walspeed(fcinfo);
}

static void
set_restart(Row *row, const WalspeedReplayStats *stats)
{
	double		seconds;

	set_column(row, "pages_pending", INT8OID, Int64GetDatum(walspeed_pages_pending()));
	set_column(row, "index_bytes", INT8OID, Int64GetDatum(pg_atomic_read_u64(&walspeed_chains->bytes)));
	if (stats->restart_reason == NULL)
		return;
	set_message(row, "restart", walspeed_restart_name(stats->restart));
	set_message(row, "restart_reason", stats->restart_reason);
	if (stats->caught_up_at != 0)
		set_column(row, "caught_up_at", TIMESTAMPTZOID, TimestampTzGetDatum(stats->caught_up_at));
	if (SPI_fnumber(row->columns, "seconds_left") > 0 && walspeed_restart_seconds_left(&seconds))
		set_column(row, "seconds_left", FLOAT8OID, Float8GetDatum(seconds));
}

Datum
pg_stat_get_walspeed_replay(PG_FUNCTION_ARGS)
{
	Row			row = null_row(fcinfo);
	WalspeedReplayStats *stats = walspeed_replay_stats;
	WalspeedReading reading;
	int			helpers = walspeed_helpers_running(WALSPEED_DECODER) + walspeed_helpers_running(WALSPEED_CLEANER) +
		walspeed_helpers_running(WALSPEED_REBUILDER);

	set_column(&row, "replay", BOOLOID, BoolGetDatum(walspeed_replay_enabled));
	set_column(&row, "active", BOOLOID, BoolGetDatum(walspeed_server_is_replaying()));
	set_column(&row, "read_method", TEXTOID, CStringGetTextDatum(walspeed_read_method_name(stats->read_method)));
	set_column(&row, "depth", INT4OID, Int32GetDatum(stats->depth));
	set_column(&row, "depth_limit", INT4OID, Int32GetDatum(stats->depth_limit));
	set_column(&row, "helpers", INT4OID, Int32GetDatum(helpers));
	set_restart(&row, stats);

	walspeed_report_read(&stats->report, &reading);
	set_reading(&row, &reading, walspeed_replay_counter_names, WALSPEED_NUM_REPLAY_COUNTERS);

	PG_RETURN_DATUM(row_datum(&row));
}

Datum
pg_stat_get_walspeed_replay_1_1(PG_FUNCTION_ARGS)
{
	require_right_to_call(fcinfo, "pg_stat_get_walspeed_replay");
	return pg_stat_get_walspeed_replay(fcinfo);
}

Datum
pg_stat_reset_walspeed(PG_FUNCTION_ARGS)
{
	walspeed_stats_reset();
	PG_RETURN_VOID();
}

Datum
pg_stat_reset_walspeed_replay(PG_FUNCTION_ARGS)
{
	walspeed_report_reset(&walspeed_replay_stats->report);
	PG_RETURN_VOID();
}
