/*-------------------------------------------------------------------------
 *
 * output.h
 *	  The two forms of the check's report, on standard output.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_CHECK_OUTPUT_H
#define WALSPEED_CHECK_OUTPUT_H

#include "walspeed/cli/check/outcome.h"

extern void walspeed_output_text(const WalspeedOutcome *outcome);
extern void walspeed_output_json(const WalspeedOutcome *outcome);

#endif							/* WALSPEED_CHECK_OUTPUT_H */
