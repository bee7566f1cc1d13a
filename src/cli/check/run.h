/*-------------------------------------------------------------------------
 *
 * run.h
 *	  Runs the preflight, and takes its answers.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_CHECK_RUN_H
#define WALSPEED_CHECK_RUN_H

#include "walspeed/cli/check/outcome.h"

/* Call this first, while the working directory is still the user's. */
extern void walspeed_run_find_server(const char *argv0);

/* An empty file that is on no disk. */
extern FILE *walspeed_memory_file(void);

/*
 * The data directory of a server with these options. If that is NULL, any
 * errors in the configuration have been added to "outcome".
 */
extern const char *walspeed_run_locate(const SimpleStringList *options, WalspeedOutcome *outcome);

/* Returns false, having added a blocker, if the preflight ended early. */
extern bool walspeed_run_preflight(const SimpleStringList *options, FILE *facts, WalspeedOutcome *outcome);

#endif							/* WALSPEED_CHECK_RUN_H */
