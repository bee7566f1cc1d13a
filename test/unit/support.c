/*-------------------------------------------------------------------------
 *
 * support.c
 *	  What code under test needs in place of a server.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/pg_prng.h"
#include "support.h"

void
ExceptionalCondition(const char *conditionName, const char *fileName, int lineNumber)
{
	print_error("%s:%d: failed Assert(%s)\n", fileName, lineNumber, conditionName);
	abort();
}

uint64
draw(uint64 low, uint64 high)
{
	static pg_prng_state state = {1, 2};

	return pg_prng_uint64_range(&state, low, high);
}
