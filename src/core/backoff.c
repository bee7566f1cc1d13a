/*-------------------------------------------------------------------------
 *
 * backoff.c
 *	  When to try again after a failure, and whether to speak of it.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "walspeed/core/backoff.h"

bool
walspeed_backoff_fail(WalspeedBackoff *backoff, int cause, int64 now_ms)
{
	bool		is_news = backoff->delay_ms == 0 || cause != backoff->cause;

	backoff->delay_ms = Min(Max(2 * backoff->delay_ms, WALSPEED_FIRST_BACKOFF_MS), WALSPEED_MAX_BACKOFF_MS);
	backoff->until_ms = now_ms + backoff->delay_ms;
	backoff->cause = cause;
	return is_news;
}

void
walspeed_backoff_reset(WalspeedBackoff *backoff)
{
	memset(backoff, 0, sizeof(WalspeedBackoff));
}

long
walspeed_backoff_left_ms(const WalspeedBackoff *backoff, int64 now_ms)
{
	return Max(backoff->until_ms - now_ms, 0);
}
