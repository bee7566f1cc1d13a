/*-------------------------------------------------------------------------
 *
 * json.c
 *	  The probe's report, for programs.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "walspeed/cli/probe/advice_policy.h"
#include "walspeed/cli/probe/report.h"

/* A field can be added without raising this, but not removed or given another meaning. */
#define SCHEMA_VERSION 1

/* The parent prints the report once, and these say where it has got to. */
static int	depth;
static bool first_member = true;

char *
walspeed_quote(const char *text)
{
	const char *end = text +strlen(text);
	StringInfoData quoted;

	initStringInfo(&quoted);
	appendStringInfoChar(&quoted, '"');
	while (text <end)
	{
		int			length = pg_encoding_verifymbchar(PG_UTF8, text, end - text);
		unsigned char byte = *text;

		if (length < 0)
			appendStringInfoString(&quoted, "\\ufffd");
		else if (byte < ' ' || byte == 0x7F)
			appendStringInfo(&quoted, "\\u%04x", byte);
		else if (byte == '"' || byte == '\\')
			appendStringInfo(&quoted, "\\%c", byte);
		else
			appendBinaryStringInfo(&quoted, text, length);
		text	  +=Max(length, 1);
	}
	appendStringInfoChar(&quoted, '"');
	return quoted.data;
}

/* Prints a value that is already JSON. "key" is NULL in an array, and at the top. */
static void
put(const char *key, const char *value)
{
	if (depth > 0)
		printf("%s\n%*s", first_member ? "" : ",", 2 * depth, "");
	if (key != NULL)
		printf("\"%s\": ", key);
	fputs(value, stdout);
	first_member = false;
}

static void
begin(const char *key, const char *bracket)
{
	put(key, bracket);
	depth++;
	first_member = true;
}

static void
finish(const char *bracket)
{
	depth--;
	if (!first_member)
		printf("\n%*s", 2 * depth, "");
	fputs(bracket, stdout);
	first_member = false;
}

static void
put_string(const char *key, const char *value)
{
	put(key, value == NULL || value[0] == '\0' ? "null" : walspeed_quote(value));
}

static void
put_number(const char *key, int64 value)
{
	put(key, value == 0 ? "null" : psprintf(INT64_FORMAT, value));
}

static void
put_fact(const char *key, WalspeedFact value)
{
	put(key, value == WALSPEED_UNKNOWN ? "null" : value == WALSPEED_YES ? "true" : "false");
}

static void
put_method(WalspeedMethod method)
{
	put_string("sync_method", walspeed_sync_name(method.sync));
	put_fact("direct_io", walspeed_fact(method.direct));
}

static void
put_latency(WalspeedEstimate latency_ns)
{
	put_number("latency_ns", latency_ns.median);
	put_number("latency_low_ns", latency_ns.low);
	put_number("latency_high_ns", latency_ns.high);
}

/* This is for a figure that can really be 0. */
static void
put_whole(const char *key, double value, bool known)
{
	put(key, known ? psprintf("%.0f", value) : "null");
}

static void
put_storage(const WalspeedStorage *storage, const WalspeedDevice *device)
{
	put_string("file_system", storage->file_system);
	put_string("device", storage->device);
	put_fact("dax", walspeed_fact(storage->dax));
	put_fact("eadr", storage->caches_persist);
	put_string("libpmem_problem", storage->libpmem_problem);
	put_fact("volatile_write_cache", storage->volatile_cache);
	put_fact("fua", storage->fua);
	begin("block_sizes", "{");
	put_number("logical", storage->logical_block);
	put_number("physical", storage->physical_block);
	put_number("file_system", storage->file_system_block);
	put_number("direct_write", device->direct_io ? device->block_size : 0);
	finish("}");
}

static void
put_methods(const WalspeedFindings *findings, const WalspeedEstimates *estimates)
{
	begin("methods", "[");
	for (int i = 0; i < WALSPEED_PROBE_METHODS; i++)
	{
		const char *why_not;

		begin(NULL, "{");
		put_method(findings->methods[i]);
		put_latency(estimates->method_ns[i]);
		put_fact("safe", walspeed_method_is_safe(findings, findings->methods[i], &why_not));
		put_string("reason", why_not);
		finish("}");
	}
	finish("]");
}

static void
put_overlap(const WalspeedFindings *findings, const WalspeedEstimates *estimates)
{
	WalspeedEstimate queueing = estimates->queueing_percent;

	begin("overlap", "{");
	put_method(findings->overlap_method);
	begin("depths", "[");
	for (int i = 0; i < WALSPEED_PROBE_DEPTHS; i++)
	{
		begin(NULL, "{");
		put_number("in_flight", 1 << i);
		put_latency(estimates->depth_ns[i]);
		put_number("writes_per_second", estimates->depth_rate[i].median);
		finish("}");
	}
	finish("]");
	put_whole("rounds", queueing.samples, true);
	put_whole("queueing_percent", queueing.median, queueing.samples > 0);
	put_whole("queueing_low_percent", queueing.low, walspeed_estimate_is_bounded(queueing));
	put_whole("queueing_high_percent", queueing.high, walspeed_estimate_is_bounded(queueing));
	put_number("limit_writes_per_second", estimates->limit_rate);
	put_whole("other_requests", estimates->others.median, queueing.samples > 0 && findings->storage.device[0] != '\0');
	finish("}");
}

static void
put_advice(const WalspeedAdvice *advice)
{
	begin("advice", "{");
	put_string("verdict", advice->verdict);
	put_string("summary", advice->summary);
	put_string("doubt", advice->doubt);
	put_string("next_step", advice->next_step);
	begin("notes", "[");
	for (int i = 0; i < advice->nnotes; i++)
		put_string(NULL, advice->notes[i]);
	finish("]");
	put_string("engine", advice->engine);
	if (advice->engine != NULL)
		put_method(advice->method);
	else
	{
		put("sync_method", "null");
		put("direct_io", "null");
	}
	begin("settings", "{");
	if (advice->engine != NULL)
		put_string(WALSPEED_ADVISED_SETTING, WALSPEED_ADVISED_VALUE);
	finish("}");
	finish("}");
}

void
walspeed_report_json(const char *directory, const WalspeedFindings *findings)
{
	WalspeedEstimates estimates = walspeed_estimate_all(findings);
	WalspeedAdvice advice = walspeed_advise(findings, &estimates);

	begin(NULL, "{");
	put_number("schema_version", SCHEMA_VERSION);
	put_string("directory", directory);
	put_fact("complete", walspeed_fact(!findings->incomplete));
	put_storage(&findings->storage, &findings->device);
	put_methods(findings, &estimates);
	put_overlap(findings, &estimates);
	put_advice(&advice);
	finish("}\n");
}
