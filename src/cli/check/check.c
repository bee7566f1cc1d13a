/*-------------------------------------------------------------------------
 *
 * check.c
 *	  "pg_walspeed check": will a cluster work under this build of walspeed?
 *
 * Only the server knows what it can parse and load, so the judging is done by
 * walspeed's "postgres", in src/preflight/. This program finds out what to ask.
 *
 *   cluster.c   finds the data directory, its configuration and its owner
 *   options.c   recovers the server's command line from postmaster.opts
 *   catalogs.c  asks the running server what its databases use
 *   run.c       runs the preflight, and takes its answers
 *   outcome.c   collects the findings
 *   output.c    prints them
 *
 * docs/pg_walspeed.md says what is checked.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "common/logging.h"
#include "walspeed/cli/check/catalogs.h"
#include "walspeed/cli/check/check.h"
#include "walspeed/cli/check/cluster.h"
#include "walspeed/cli/check/output.h"
#include "walspeed/cli/check/run.h"

WalspeedExit
walspeed_check(const char *argv0, const char *directory, const char *connection, bool json)
{
	WalspeedOutcome outcome = {0};
	WalspeedCluster cluster;
	FILE	   *facts = walspeed_memory_file();

	walspeed_run_find_server(argv0);
	if (walspeed_cluster_find(directory, &cluster, &outcome))
	{
		bool		all_read = true;

		if (connection != NULL)
			all_read = walspeed_catalogs_read(cluster.data_directory, connection, facts, &outcome);
		outcome.connected = connection != NULL;
		outcome.complete = walspeed_run_preflight(&cluster.options, facts, &outcome) && all_read;
	}
	if (connection == NULL && outcome.complete)
		walspeed_outcome_add(&outcome, false, "unchecked", NULL,
							 "extensions, collations, time zones and the settings of roles and databases were not checked",
							 "While the server is running, add \"-d postgres\" to let the check connect to it.");

	outcome.directory = cluster.data_directory ? cluster.data_directory : directory;
	if (json)
		walspeed_output_json(&outcome);
	else
		walspeed_output_text(&outcome);
	if (fflush(stdout) != 0 || ferror(stdout))
		pg_fatal("could not write the report: %m");
	return walspeed_outcome_is_go(&outcome) ? WALSPEED_EXIT_CLEAR : WALSPEED_EXIT_BLOCKED;
}
