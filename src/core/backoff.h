/*-------------------------------------------------------------------------
 *
 * backoff.h
 *	  When to try again after a failure, and whether to speak of it.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_BACKOFF_H
#define WALSPEED_BACKOFF_H

#define WALSPEED_FIRST_BACKOFF_MS 1000
#define WALSPEED_MAX_BACKOFF_MS 60000

/*
 * One run of failures. All zeros means that there is none. Its owner keeps it
 * in private memory, and supplies the time.
 */
typedef struct WalspeedBackoff
{
	int64		delay_ms;
	int64		until_ms;
	int			cause;			/* such as an errno */
} WalspeedBackoff;

/* Begins a pause, twice as long as the last. Returns whether the cause is news. */
extern bool walspeed_backoff_fail(WalspeedBackoff *backoff, int cause, int64 now_ms);

/* Ends the run. */
extern void walspeed_backoff_reset(WalspeedBackoff *backoff);

/* What is left of the pause, or 0. */
extern long walspeed_backoff_left_ms(const WalspeedBackoff *backoff, int64 now_ms);

#endif							/* WALSPEED_BACKOFF_H */
