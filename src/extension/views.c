/*-------------------------------------------------------------------------
 *
 * views.c
 *	  The functions behind pg_stat_walspeed and pg_stat_walspeed_replay.
 *
 * Columns are matched by name, so that this library serves the SQL of every
 * earlier version of the extension.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "executor/spi.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/pg_lsn.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/medium.h"
#include "walspeed/core/settings.h"
#include "walspeed/core/stats.h"
#include "walspeed/replay/helpers.h"
#include "walspeed/replay/stats.h"
#include "walspeed/skip/skip.h"

PG_MODULE_MAGIC_EXT(.name = "walspeed",.version = PG_VERSION);

PG_FUNCTION_INFO_V1(pg_stat_get_walspeed);
PG_FUNCTION_INFO_V1(pg_stat_get_walspeed_replay);

typedef struct Row
{
	TupleDesc	columns;
	Datum	   *values;
	bool	   *nulls;
} Row;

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

Datum
pg_stat_get_walspeed(PG_FUNCTION_ARGS)
{
	Row			row = null_row(fcinfo);
	int64		break_even = walspeed_skip_break_even_bytes();

	set_column(&row, "engine", TEXTOID,
			   CStringGetTextDatum(walspeed_engine ? walspeed_engine->name : "stock"));
	if (walspeed_engine)
	{
		uint32		block_size;
		WalspeedMethod method = walspeed_engine->method(&block_size);

		set_column(&row, "medium", TEXTOID, CStringGetTextDatum(walspeed_medium_name()));
		set_column(&row, "sync_method", TEXTOID, CStringGetTextDatum(walspeed_sync_name(method.sync)));
		set_column(&row, "direct_io", BOOLOID, BoolGetDatum(method.direct));
		set_column(&row, "block_size", INT4OID, Int32GetDatum(block_size));
	}
	if (walspeed_engine && walspeed_engine->backlog)
	{
		WalspeedBacklog backlog;

		if (walspeed_engine->backlog(&backlog))
			set_column(&row, "drained_lsn", LSNOID, LSNGetDatum(backlog.drained));
		set_column(&row, "ring_bytes", INT8OID, Int64GetDatum(backlog.capacity));
		set_column(&row, "ring_used_bytes", INT8OID, Int64GetDatum(backlog.used));
	}
	if (break_even >= 0)
		set_column(&row, "skip_break_even_bytes", INT8OID, Int64GetDatum(break_even));
	for (int i = 0; i < WALSPEED_NUM_COUNTERS; i++)
		set_column(&row, walspeed_counter_names[i], INT8OID,
				   Int64GetDatum(pg_atomic_read_u64(walspeed_counter(i))));

	PG_RETURN_DATUM(row_datum(&row));
}

Datum
pg_stat_get_walspeed_replay(PG_FUNCTION_ARGS)
{
	Row			row = null_row(fcinfo);
	const WalspeedReplayStats *stats = walspeed_replay_stats;
	int			helpers = 0;

	for (int i = 0; i < WALSPEED_NUM_HELPERS; i++)
		helpers += walspeed_helper_is_running(i);

	set_column(&row, "replay", BOOLOID, BoolGetDatum(walspeed_replay_enabled));
	set_column(&row, "active", BOOLOID, BoolGetDatum(stats->active));
	set_column(&row, "read_method", TEXTOID, CStringGetTextDatum(walspeed_read_method_name(stats->read_method)));
	set_column(&row, "depth", INT4OID, Int32GetDatum(stats->depth));
	set_column(&row, "depth_limit", INT4OID, Int32GetDatum(stats->depth_limit));
	set_column(&row, "helpers", INT4OID, Int32GetDatum(helpers));
	for (int i = 0; i < WALSPEED_NUM_REPLAY_COUNTERS; i++)
		set_column(&row, walspeed_replay_counter_names[i], INT8OID,
				   Int64GetDatum(walspeed_replay_counted(i)));

	PG_RETURN_DATUM(row_datum(&row));
}
