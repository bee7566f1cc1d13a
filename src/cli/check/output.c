/*-------------------------------------------------------------------------
 *
 * output.c
 *	  The two forms of the check's report, on standard output.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "walspeed/cli/check/output.h"
#include "walspeed/cli/probe/report.h"
#include "walspeed/version.h"

/* Raised when a field is removed or changes its meaning. */
#define SCHEMA_VERSION 1

#define PLACES_SHOWN 8

/* Whoever may name a database must not be able to steer the terminal. */
static void
print_line(const char *label, const char *text)
{
	printf("%-10s", label);
	for (const unsigned char *c = (const unsigned char *) text; *c != '\0'; c++)
		if (*c < ' ' || *c == 0x7F)
			printf("\\x%02x", *c);
		else
			putchar(*c);
	putchar('\n');
}

static void
print_finding(const WalspeedFinding *finding)
{
	int			places = 0;

	print_line(finding->blocks ? "Blocker:" : "Note:", finding->message);
	for (const SimpleStringListCell *place = finding->where.head; place != NULL; place = place->next)
		if (++places <= PLACES_SHOWN)
			print_line(places == 1 ? "  Where:" : "", place->val);
	if (places > PLACES_SHOWN)
		print_line("", psprintf("and %d more, which --json lists", places - PLACES_SHOWN));
	print_line("  Remedy:", finding->remedy);
	putchar('\n');
}

void
walspeed_output_text(const WalspeedOutcome *outcome)
{
	int			blockers = walspeed_outcome_count(outcome, true);
	int			notes = walspeed_outcome_count(outcome, false);

	print_line("Cluster:", outcome->directory);
	if (outcome->config_file != NULL)
		print_line("Settings:", outcome->config_file);
	print_line("Server:", "walspeed " WALSPEED_VERSION " on PostgreSQL " PG_VERSION);
	putchar('\n');
	for (const WalspeedFinding *finding = outcome->findings; finding != NULL; finding = finding->next)
		print_finding(finding);

	if (walspeed_outcome_is_go(outcome))
		printf("Nothing blocks the switch");
	else
		printf("Do not switch yet: there %s %d blocker%s", blockers == 1 ? "is" : "are", blockers, blockers == 1 ? "" : "s");
	if (notes > 0)
		printf(", and there %s %d note%s", notes == 1 ? "is" : "are", notes, notes == 1 ? "" : "s");
	printf(".\n");
	if (!outcome->complete)
		printf("Some checks could not run, so check again once that is mended.\n");
}

static const char *
boolean(bool value)
{
	return value ? "true" : "false";
}

void
walspeed_output_json(const WalspeedOutcome *outcome)
{
	printf("{\n  \"schema_version\": %d,\n", SCHEMA_VERSION);
	printf("  \"walspeed_version\": %s,\n", walspeed_quote(WALSPEED_VERSION));
	printf("  \"directory\": %s,\n", walspeed_quote(outcome->directory));
	printf("  \"config_file\": %s,\n", outcome->config_file ? walspeed_quote(outcome->config_file) : "null");
	printf("  \"ok\": %s,\n", boolean(walspeed_outcome_is_go(outcome)));
	printf("  \"complete\": %s,\n", boolean(outcome->complete));
	printf("  \"connected\": %s,\n", boolean(outcome->connected));
	printf("  \"findings\": [");
	for (const WalspeedFinding *finding = outcome->findings; finding != NULL; finding = finding->next)
	{
		printf("\n    {\n      \"severity\": \"%s\",\n", finding->blocks ? "blocker" : "note");
		printf("      \"kind\": %s,\n", walspeed_quote(finding->kind));
		printf("      \"message\": %s,\n", walspeed_quote(finding->message));
		printf("      \"where\": [");
		for (const SimpleStringListCell *place = finding->where.head; place != NULL; place = place->next)
			printf("%s%s", walspeed_quote(place->val), place->next ? ", " : "");
		printf("],\n      \"remedy\": %s\n    }%s", walspeed_quote(finding->remedy), finding->next ? "," : "\n  ");
	}
	printf("]\n}\n");
}
