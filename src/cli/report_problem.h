/*-------------------------------------------------------------------------
 *
 * report_problem.h
 *	  How pg_walspeed reports a problem with a ring or a tail.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPORT_PROBLEM_H
#define WALSPEED_REPORT_PROBLEM_H

#include "common/logging.h"
#include "walspeed/cli/exit_status.h"
#include "walspeed/commit/ring/problem.h"

/* Prints the cause and the next step, and returns the exit status for them. */
static inline WalspeedExit
walspeed_report_problem(const WalspeedRingProblem *problem)
{
	pg_log_error("%s", problem->cause);
	pg_log_error_hint("%s", walspeed_ring_next_step(problem));
	return problem->kind == WALSPEED_RING_IO_ERROR ? WALSPEED_EXIT_ERROR : WALSPEED_EXIT_UNUSABLE;
}

#endif							/* WALSPEED_REPORT_PROBLEM_H */
