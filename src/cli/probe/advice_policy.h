/*-------------------------------------------------------------------------
 *
 * advice_policy.h
 *	  What follows from the probe's findings.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_PROBE_ADVICE_POLICY_H
#define WALSPEED_PROBE_ADVICE_POLICY_H

#include "walspeed/cli/probe/estimate_policy.h"

#define WALSPEED_MAX_NOTES 8

/* The advice pins nothing, so that it stays right on a standby or after a move. */
#define WALSPEED_ADVISED_SETTING "walspeed.engine"
#define WALSPEED_ADVISED_VALUE "auto"

typedef struct WalspeedAdvice
{
	const char *verdict;		/* scripts rely on these words */
	const char *summary;
	const char *doubt;			/* why the verdict is "unknown", in a word for
								 * scripts; otherwise NULL */
	const char *next_step;		/* how to resolve that doubt */
	const char *engine;			/* what "auto" chooses; NULL if WAL must not
								 * go here */
	WalspeedMethod method;		/* how that engine is likely to commit */
	int			nnotes;
	const char *notes[WALSPEED_MAX_NOTES];
} WalspeedAdvice;

/* Does a write by that method survive a power cut? "why_not" is NULL if it does. */
extern WalspeedFact walspeed_method_is_safe(const WalspeedFindings *findings, WalspeedMethod method,
											const char **why_not);

/* The text in the result is constant. */
extern WalspeedAdvice walspeed_advise(const WalspeedFindings *findings, const WalspeedEstimates *estimates);

/* Would further rounds be unlikely to change the verdict? */
extern bool walspeed_advice_is_settled(const WalspeedFindings *findings, const WalspeedEstimates *estimates);

#endif							/* WALSPEED_PROBE_ADVICE_POLICY_H */
