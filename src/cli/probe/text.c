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
latency_text(int64 latency_ns)
{
	return latency_ns == 0 ? "-" : psprintf("%.1f us", (double) latency_ns / NS_PER_US);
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
print_methods(const WalspeedFindings *findings)
{
	printf("\n%-23s%12s  %s\n", "Sync method", "Latency", "Safe");
	for (int i = 0; i < WALSPEED_PROBE_METHODS; i++)
	{
		const WalspeedTrial *trial = &findings->methods[i];
		const char *why_not;
		WalspeedFact safe = walspeed_method_is_safe(findings, trial->method, &why_not);

		printf("%-23s%12s  %s%s%s\n", method_text(trial->method), latency_text(trial->latency_ns),
			   fact_text(safe), why_not ? ": " : "", why_not ? why_not : "");
	}
}

static void
print_overlap(const WalspeedFindings *findings)
{
	int64		alone = findings->overlap[0].writes_per_second;

	printf("\n%-23s%12s  %15s  (%s)\n", "Writes in flight", "Latency", "Writes a second",
		   method_text(findings->chosen.method));
	for (int i = 0; i < WALSPEED_PROBE_DEPTHS; i++)
	{
		const WalspeedOverlap *overlap = &findings->overlap[i];

		printf("%-23d%12s", overlap->in_flight, latency_text(overlap->latency_ns));
		if (overlap->writes_per_second > 0 && alone > 0)
			printf("  %15" PRId64 "  %.1fx", overlap->writes_per_second, (double) overlap->writes_per_second / alone);
		printf("\n");
	}
}

/* The last paragraph is valid in postgresql.conf, and holds none of the user's text. */
static void
print_advice(const WalspeedAdvice *advice)
{
	printf("\n");
	print_paragraph("", advice->summary);
	for (int i = 0; i < advice->nnotes; i++)
		print_paragraph("", advice->notes[i]);

	printf("\n");
	if (advice->engine == NULL)
	{
		print_paragraph("# ", "No setting makes WAL durable here.");
		return;
	}
	print_paragraph("# ", "For postgresql.conf, with pg_wal here. Leave wal_sync_method and commit_delay unset, so that they are tuned.");
	printf("%s = %s    # %s, with %s\n", WALSPEED_ADVISED_SETTING, WALSPEED_ADVISED_VALUE,
		   advice->engine, method_text(advice->method));
}

void
walspeed_report_text(const char *directory, const WalspeedFindings *findings)
{
	WalspeedAdvice advice = walspeed_advise(findings);

	print_field("Directory:", walspeed_quote(directory));
	print_storage(&findings->storage, &findings->device);
	print_methods(findings);
	print_overlap(findings);
	print_advice(&advice);
}
