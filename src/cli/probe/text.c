/*-------------------------------------------------------------------------
 *
 * text.c
 *	  The probe's report, for people.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "walspeed/cli/probe/advice_policy.h"
#include "walspeed/cli/probe/report.h"
#include "walspeed/os/clock.h"

#define LINE_WIDTH 79

static const char *
fact_text(WalspeedFact fact)
{
	return fact == WALSPEED_UNKNOWN ? "unknown" : fact == WALSPEED_YES ? "yes" : "no";
}

static const char *
name_text(const char *name)
{
	return name[0] == '\0' ? "unknown" : name;
}

static const char *
size_text(int bytes)
{
	return bytes == 0 ? "unknown" : psprintf("%d bytes", bytes);
}

static const char *
latency_text(WalspeedEstimate latency_ns)
{
	return latency_ns.samples == 0 ? "-" : psprintf("%.1f us", latency_ns.median / NS_PER_US);
}

static const char *
range_text(WalspeedEstimate latency_ns)
{
	int			digits = latency_ns.low < 10 * NS_PER_US ? 1 : 0;

	if (!walspeed_estimate_is_bounded(latency_ns))
		return "-";
	return psprintf("%.*f to %.*f", digits, latency_ns.low / NS_PER_US, digits, latency_ns.high / NS_PER_US);
}

static const char *
method_text(WalspeedMethod method)
{
	const char *name = walspeed_sync_name(method.sync);

	if (method.sync == WALSPEED_SYNC_OPEN_DIRECT || walspeed_sync_is_mapped(method.sync))
		return name;
	return psprintf("%s %s", method.direct ? "direct" : "buffered", name);
}

static void
print_field(const char *label, const char *value)
{
	printf("%-26s%s\n", label, value);
}

/* Breaks lines between words, and starts each with "margin". */
static void
print_paragraph(const char *margin, const char *text)
{
	while (*text !='\0')
	{
		size_t		length = strcspn(text, " ");

		while (text[length] != '\0')
		{
			size_t		longer = length + 1 + strcspn(text +length + 1, " ");

			if (strlen(margin) + longer > LINE_WIDTH)
				break;
			length = longer;
		}
		printf("%s%.*s\n", margin, (int) length, text);
		text	  +=length + strspn(text +length, " ");
	}
}

static void
print_storage(const WalspeedStorage *storage, const WalspeedDevice *device)
{
	print_field("File system:", name_text(storage->file_system));
	print_field("Device:", name_text(storage->device));
	print_field("Persistent memory (DAX):", fact_text(walspeed_fact(storage->dax)));
	if (storage->dax)
		print_field("Caches persist (eADR):", fact_text(storage->caches_persist));
	if (storage->libpmem_problem[0] != '\0')
		print_field("libpmem:", storage->libpmem_problem);
	print_field("Volatile write cache:", fact_text(storage->volatile_cache));
	print_field("FUA:", fact_text(storage->fua));
	print_field("Logical block:", size_text(storage->logical_block));
	print_field("Physical block:", size_text(storage->physical_block));
	print_field("File system block:", size_text(storage->file_system_block));
	print_field("Smallest direct write:", device->direct_io ? size_text(device->block_size) : "none");
}

static void
print_methods(const WalspeedFindings *findings, const WalspeedEstimates *estimates)
{
	printf("\n%-23s%12s  %16s  %s\n", "Sync method", "Latency", "Likely range", "Safe");
	for (int i = 0; i < WALSPEED_PROBE_METHODS; i++)
	{
		const char *why_not;
		WalspeedFact safe = walspeed_method_is_safe(findings, findings->methods[i], &why_not);

		printf("%-23s%12s  %16s  %s%s%s\n", method_text(findings->methods[i]),
			   latency_text(estimates->method_ns[i]), range_text(estimates->method_ns[i]),
			   fact_text(safe), why_not ? ": " : "", why_not ? why_not : "");
	}
}

static void
print_overlap(const WalspeedFindings *findings, const WalspeedEstimates *estimates)
{
	WalspeedEstimate queueing = estimates->queueing_percent;
	double		alone = estimates->depth_rate[0].median;

	printf("\n%-23s%12s  %16s  %15s\n", "Writes in flight", "Latency", "Likely range", "Writes a second");
	for (int i = 0; i < WALSPEED_PROBE_DEPTHS; i++)
	{
		double		rate = estimates->depth_rate[i].median;

		printf("%-23d%12s  %16s", 1 << i, latency_text(estimates->depth_ns[i]), range_text(estimates->depth_ns[i]));
		if (rate > 0 && alone > 0)
			printf("  %15.0f  %.1fx", rate, rate / alone);
		printf("\n");
	}

	printf("\n");
	print_field("Measured:", psprintf("%d rounds, overlapping with %s", queueing.samples,
									  method_text(findings->overlap_method)));
	if (!walspeed_estimate_is_bounded(queueing))
		return;
	print_field("Queueing, 4 in flight:", psprintf("%.0f%% (likely %.0f to %.0f)", queueing.median, queueing.low, queueing.high));
	print_field("Limit:", estimates->limit_rate == 0 ? "none seen" :
				psprintf("about " INT64_FORMAT " writes a second", estimates->limit_rate));
	print_field("Other programs' requests:", findings->storage.device[0] == '\0' ? "unknown" :
				psprintf("%.0f in flight", estimates->others.median));
}

/* The last paragraph is valid in postgresql.conf, and holds none of the user's text. */
static void
print_advice(const WalspeedAdvice *advice)
{
	printf("\n");
	print_paragraph("", advice->summary);
	if (advice->next_step != NULL)
		print_paragraph("", advice->next_step);
	for (int i = 0; i < advice->nnotes; i++)
		print_paragraph("", advice->notes[i]);

	printf("\n");
	if (advice->engine == NULL)
	{
		print_paragraph("# ", "No setting makes WAL durable here.");
		return;
	}
	print_paragraph("# ", "For postgresql.conf, with pg_wal here. Leave wal_sync_method and commit_delay unset, so that they are tuned.");
	printf("%s = %s    # %s, %s %s\n", WALSPEED_ADVISED_SETTING, WALSPEED_ADVISED_VALUE, advice->engine,
		   walspeed_sync_is_mapped(advice->method.sync) ? "with" : advice->doubt ? "at first with" : "probably with",
		   method_text(advice->method));
}

void
walspeed_report_text(const char *directory, const WalspeedFindings *findings)
{
	WalspeedEstimates estimates = walspeed_estimate_all(findings);
	WalspeedAdvice advice = walspeed_advise(findings, &estimates);

	print_field("Directory:", walspeed_quote(directory));
	print_storage(&findings->storage, &findings->device);
	print_methods(findings, &estimates);
	print_overlap(findings, &estimates);
	print_advice(&advice);
}
