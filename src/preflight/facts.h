/*-------------------------------------------------------------------------
 *
 * facts.h
 *	  What pg_walspeed has learned from the running server.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_PREFLIGHT_FACTS_H
#define WALSPEED_PREFLIGHT_FACTS_H

#include "nodes/pg_list.h"
#include "walspeed/preflight/protocol.h"

/* Called once, before the others. Without a connection there are no facts. */
extern void walspeed_facts_read(void);

/* The WalspeedMessages of one type, in their order. */
extern List *walspeed_facts(WalspeedMessageType type);

/* The first of them, or NULL. */
extern const WalspeedMessage *walspeed_fact(WalspeedMessageType type);

/* The values that roles and databases give to a setting. */
extern List *walspeed_facts_of_setting(const char *name);

#endif							/* WALSPEED_PREFLIGHT_FACTS_H */
