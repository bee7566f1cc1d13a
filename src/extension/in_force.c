/*-------------------------------------------------------------------------
 *
 * in_force.c
 *	  Who writes WAL, and how, as the views tell it.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "walspeed/commit/choice.h"
#include "walspeed/extension/in_force.h"

WalspeedInForce
walspeed_in_force(void)
{
	WalspeedInForce in_force = {.name = "stock",.reason = walspeed_choice_reason()};

	if (walspeed_engine_has_declined())
		in_force.reason = psprintf("engine %s could not take over; the server's log says why", walspeed_engine->name);
	else if (walspeed_engine != NULL)
	{
		in_force.name = walspeed_engine->name;
		in_force.engine = walspeed_engine;
		in_force.method = walspeed_engine->method(&in_force.block_size);
		in_force.tuned = walspeed_write_status(&in_force.status);
	}
	return in_force;
}
