/*-------------------------------------------------------------------------
 *
 * facts.c
 *	  What pg_walspeed has learned from the running server.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "walspeed/preflight/facts.h"

/* The preflight is one process, which owns this. */
static List *facts;

void
walspeed_facts_read(void)
{
	WalspeedMessage *fact;

	while ((fact = walspeed_message_read(stdin)) != NULL)
		facts = lappend(facts, fact);
}

List *
walspeed_facts(WalspeedMessageType type)
{
	List	   *chosen = NIL;

	foreach_ptr(WalspeedMessage, fact, facts)
	{
		if (fact->type == type)
			chosen = lappend(chosen, fact);
	}
	return chosen;
}

const WalspeedMessage *
walspeed_fact(WalspeedMessageType type)
{
	List	   *chosen = walspeed_facts(type);

	return chosen == NIL ? NULL : linitial(chosen);
}

List *
walspeed_facts_of_setting(const char *name)
{
	List	   *chosen = NIL;

	foreach_ptr(WalspeedMessage, fact, facts)
	{
		if (fact->type == WALSPEED_FACT_SETTING && pg_strcasecmp(fact->field[0], name) == 0)
			chosen = lappend(chosen, fact);
	}
	return chosen;
}
