/*-------------------------------------------------------------------------
 *
 * outcome.c
 *	  What a check has found.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "walspeed/cli/check/outcome.h"

static WalspeedFinding *
find_or_insert(WalspeedOutcome *outcome, const WalspeedFinding *wanted)
{
	WalspeedFinding **link = &outcome->findings;
	WalspeedFinding *finding;

	for (; *link != NULL && ((*link)->blocks || !wanted->blocks); link = &(*link)->next)
		if ((*link)->blocks == wanted->blocks && strcmp((*link)->message, wanted->message) == 0 &&
			strcmp((*link)->remedy, wanted->remedy) == 0)
			return *link;

	finding = pg_malloc_object(WalspeedFinding);
	*finding = *wanted;
	finding->next = *link;
	*link = finding;
	return finding;
}

void
walspeed_outcome_add(WalspeedOutcome *outcome, bool blocks, const char *kind, const char *where,
					 const char *message, const char *remedy)
{
	WalspeedFinding wanted = {blocks, kind, message, remedy};
	WalspeedFinding *finding = find_or_insert(outcome, &wanted);

	if (where != NULL && where[0] != '\0' && !simple_string_list_member(&finding->where, where))
		simple_string_list_append(&finding->where, where);
}

int
walspeed_outcome_count(const WalspeedOutcome *outcome, bool blocks)
{
	int			count = 0;

	for (const WalspeedFinding *finding = outcome->findings; finding != NULL; finding = finding->next)
		count += finding->blocks == blocks;
	return count;
}

bool
walspeed_outcome_is_go(const WalspeedOutcome *outcome)
{
	return outcome->complete && walspeed_outcome_count(outcome, true) == 0;
}
