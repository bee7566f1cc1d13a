/*-------------------------------------------------------------------------
 *
 * advice_policy.h
 *	  What follows from the probe's findings.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_PROBE_ADVICE_POLICY_H
#define WALSPEED_PROBE_ADVICE_POLICY_H

#include "walspeed/cli/probe/findings.h"

/* Under this, a write takes less than the processor time of a small transaction. */
#define WALSPEED_NEGLIGIBLE_LATENCY_NS INT64CONST(100000)

#define WALSPEED_MAX_NOTES 6

/* The advice pins nothing, so that it stays right on a standby or after a move. */
#define WALSPEED_ADVISED_SETTING "walspeed.engine"
#define WALSPEED_ADVISED_VALUE "auto"

typedef struct WalspeedAdvice
{
	const char *verdict;		/* scripts rely on these words */
	const char *summary;
	const char *engine;			/* what "auto" chooses; NULL if WAL must not
								 * go here */
	WalspeedMethod method;		/* how that engine commits */
	int			nnotes;
	const char *notes[WALSPEED_MAX_NOTES];
} WalspeedAdvice;

/* Does a write by that method survive a power cut? "why_not" is NULL if it does. */
extern WalspeedFact walspeed_method_is_safe(const WalspeedFindings *findings, WalspeedMethod method,
											const char **why_not);

extern WalspeedAdvice walspeed_advise(const WalspeedFindings *findings);

#endif							/* WALSPEED_PROBE_ADVICE_POLICY_H */
