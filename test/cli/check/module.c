/* A server module whose _PG_init() does what the macro INIT says. */
#include "postgres.h"

#include <unistd.h>

#include "fmgr.h"

PG_MODULE_MAGIC;

void
_PG_init(void)
{
	INIT;
}

PG_FUNCTION_INFO_V1(answer);

Datum
answer(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT32(42);
}
