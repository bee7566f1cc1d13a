/*-------------------------------------------------------------------------
 *
 * guess.c
 *	  Remembers which buffer a page was last seen in.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "walspeed/pool/guess.h"

/* With spare entries, few pages in the pool have to share one. */
#define ENTRIES_PER_BUFFER 8

/* 16 MB. Beyond 32 GB of hot pages, some take PostgreSQL's look-up. */
#define MAX_ENTRIES (4 * 1024 * 1024)

Buffer	   *walspeed_guesses;
uint32		walspeed_guess_mask;

void
walspeed_guess_begin(void)
{
	uint32		entries = pg_nextpower2_32(Min((int64) NBuffers * ENTRIES_PER_BUFFER, MAX_ENTRIES));

	Assert(walspeed_guesses == NULL);

	/* Unlike palloc0(), this leaves the memory untouched until it is used. */
	walspeed_guesses = calloc(entries, sizeof(Buffer));
	if (walspeed_guesses == NULL)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	walspeed_guess_mask = entries - 1;
}

void
walspeed_guess_end(void)
{
	free(walspeed_guesses);
	walspeed_guesses = NULL;
}
