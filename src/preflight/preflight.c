/*-------------------------------------------------------------------------
 *
 * preflight.c
 *	  The server's part of "pg_walspeed check": a start that starts nothing.
 *
 * "postgres -C walspeed.preflight" goes the way of a postmaster, and so reads its
 * options and files with PostgreSQL's own code. It takes no lock and makes no
 * shared memory, which lets it run beside the cluster's server. Wherever it can,
 * it reports a problem and carries on, so that one run finds them all. Any other
 * "postgres" takes that name for an unknown setting, and exits.
 *
 *   protocol.c       the messages to and from pg_walspeed
 *   facts.c          those that come in, about the running server
 *   answers.c        those that go out
 *   configuration.c  bad settings, and those that turn tuning off
 *   libraries.c      libraries and extensions
 *   logins.c         TLS, pg_hba.conf and pg_ident.conf
 *   huge_pages.c     whether there will be enough
 *   locales.c        collations and time zones
 *
 * docs/internals/architecture.md has the design.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "access/xlog.h"
#include "miscadmin.h"
#include "postmaster/postmaster.h"
#include "replication/logicallauncher.h"
#include "storage/ipc.h"
#include "walspeed/os/read_only.h"
#include "walspeed/preflight/answers.h"
#include "walspeed/preflight/checks.h"
#include "walspeed/preflight/facts.h"
#include "walspeed/seams.h"

/* Only a library or a file system that hangs takes this long. */
#define TIME_LIMIT_S 120

bool		walspeed_preflight = false;

/* pg_walspeed needs this even if the configuration has errors. */
static void
tell_data_directory(int code, Datum arg)
{
	if (DataDir != NULL)
		walspeed_answer(WALSPEED_ANSWER_DIRECTORY, DataDir);
}

/*
 * The postmaster calls this with the argument of each -C. Returns true if that
 * asks for the preflight, and not for a setting.
 */
bool
walspeed_preflight_begin(const char *name)
{
	const struct rlimit no_core = {0, 0};

	if (strcmp(name, WALSPEED_PREFLIGHT_NAME) != 0)
		return false;
	walspeed_preflight = true;

	/* A core file would land in the data directory. */
	(void) setrlimit(RLIMIT_CORE, &no_core);

	/* The postmaster's handlers leave the work to a loop that we never reach. */
	pqsignal(SIGHUP, SIG_DFL);
	pqsignal(SIGINT, SIG_DFL);
	pqsignal(SIGQUIT, SIG_DFL);
	pqsignal(SIGTERM, SIG_DFL);
	pqsignal(SIGALRM, SIG_DFL);
	alarm(TIME_LIMIT_S);

	walspeed_answers_begin();
	on_proc_exit(tell_data_directory, 0);
	return true;
}

/*
 * The postmaster calls this where it would lock the data directory, which is by
 * now its working directory. The steps of a start keep their order, since each
 * relies on those before it.
 */
void
walspeed_preflight_run(void)
{
	long		held;

	walspeed_answer(WALSPEED_ANSWER_CONFIG_FILE, ConfigFileName);

	/* This opens pg_control for writing, although it only reads. */
	LocalProcessControlFile(false);

	walspeed_facts_read();
	held = walspeed_preflight_huge_pages_held();

	/*
	 * A library's _PG_init() may believe that it has the cluster to itself.
	 * This also ends our right to look at the running server in /proc.
	 */
	walspeed_forbid_writes();

	ApplyLauncherRegister();
	walspeed_preflight_preload();
	walspeed_preflight_tls();
	InitializeMaxBackends();
	InitPostmasterChildSlots();
	InitializeFastPathLocks();
	process_shmem_requests();
	InitializeShmemGUCs();
	InitializeWalConsistencyChecking();

	walspeed_preflight_huge_pages(held);
	walspeed_preflight_storage();
	walspeed_preflight_authentication();
	walspeed_preflight_libraries();
	walspeed_preflight_extensions();
	walspeed_preflight_collations();
	walspeed_preflight_time_zones();
	walspeed_preflight_tuning();

	/* The libraries' exit callbacks expect a server that has run. */
	walspeed_answer(WALSPEED_ANSWER_DONE, NULL);
	_exit(0);
}
