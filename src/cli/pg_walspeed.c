/*-------------------------------------------------------------------------
 *
 * pg_walspeed.c
 *	  The operator's tool.
 *
 *   ring_commands.c  status, drain and discard, for a stopped server's ring
 *   tail_commands.c  what they do about a standby's tail
 *   wal_commands.c   what they then do about the end of WAL
 *   wal_end.c        finding that end
 *   check/           whether a cluster will work under walspeed
 *   probe/           measuring storage, and advising on it
 *
 * The work on rings and WAL is done by the server's own code in commit/ring/
 * and commit/stale/, compiled once more for this program. docs/pg_walspeed.md
 * has the commands.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include <sys/stat.h>
#include <unistd.h>

#include "common/file_perm.h"
#include "common/logging.h"
#include "getopt_long.h"
#include "walspeed/cli/check/check.h"
#include "walspeed/cli/probe/probe.h"
#include "walspeed/cli/ring_commands.h"
#include "walspeed/version.h"

typedef struct Command
{
	const char *name;
	WalspeedExit (*run) (const WalspeedOptions *options);
	bool		writes;
	bool		needs_force;
	bool		drops_tail;
} Command;

static const Command commands[] = {
	{"status", walspeed_status, false, false, false},
	{"drain", walspeed_drain, true, false, true},
	{"discard", walspeed_discard, true, true, false},
};

static const char *progname;

static void
usage(void)
{
	printf("%s checks a cluster before a switch, probes storage for WAL, and examines\nand readies the WAL of a stopped server.\n\n", progname);
	printf("Usage:\n");
	printf("  %s check   [-D DIR] [-d CONNSTR] [--json]\n", progname);
	printf("  %s probe   [--json] DIR\n", progname);
	printf("  %s status  [-D DATADIR] [--ring FILE]\n", progname);
	printf("  %s drain   [-D DATADIR] [--ring FILE] [--drop-tail]\n", progname);
	printf("  %s discard [-D DATADIR] [--ring FILE] --force\n", progname);
	printf("\nCommands:\n");
	printf("  check                  say whether a cluster, which may be running, will work under walspeed\n");
	printf("  probe                  measure the storage under DIR, and advise on settings\n");
	printf("  status                 say whether a ring must be drained or WAL is damaged\n");
	printf("  drain                  copy a ring to pg_wal and erase stale WAL, so that stock can start\n");
	printf("  discard                give up the commits of a lost or damaged ring, or of damaged WAL\n");
	printf("\nOptions:\n");
	printf("  -D, --pgdata=DATADIR   data directory (default: PGDATA); for check, also that of the configuration\n");
	printf("  -d, --dbname=CONNSTR   let check connect to the running server, as with -d postgres\n");
	printf("      --drop-tail        give up a standby's tail of unconfirmed WAL\n");
	printf("  -f, --force            confirm that commits may be lost\n");
	printf("      --json             report the check or the probe as JSON\n");
	printf("      --ring=FILE        the ring, if it is not where the server left it\n");
	printf("  -V, --version          output version information, then exit\n");
	printf("  -?, --help             show this help, then exit\n");
	printf("\nExit status:\n");
	printf("  0  nothing blocks the switch; the probe has reported; or no ring needs to be drained\n");
	printf("  1  error\n");
	printf("  2  a ring needs to be drained, or a standby holds a tail\n");
	printf("  3  the server is running\n");
	printf("  4  WAL is damaged, or the ring is missing, damaged, stale, locked or another cluster's\n");
	printf("  5  something blocks the switch\n");
}

pg_noreturn static void
try_help(void)
{
	pg_log_error_hint("Try \"%s --help\" for more information.", progname);
	exit(WALSPEED_EXIT_ERROR);
}

static void
refuse_option(bool given, const char *command, const char *option)
{
	if (!given)
		return;
	pg_log_error("\"%s\" does not take %s", command, option);
	try_help();
}

static const char *
find_directory(int count, char **words)
{
	if (count == 0 || words[0][0] == '\0')
		pg_log_error("no directory specified");
	else if (count > 1)
		pg_log_error("too many command-line arguments (first is \"%s\")", words[1]);
	else
		return words[0];
	try_help();
}

static const Command *
find_command(int count, char **words)
{
	if (count == 0)
		pg_log_error("no command specified");
	else if (count > 1)
		pg_log_error("too many command-line arguments (first is \"%s\")", words[1]);
	else
	{
		for (int i = 0; i < lengthof(commands); i++)
			if (strcmp(words[0], commands[i].name) == 0)
				return &commands[i];
		pg_log_error("unrecognized command \"%s\"", words[0]);
	}
	try_help();
}

static const char *
require_data_directory(const char *given)
{
	const char *directory = given ? given : getenv("PGDATA");

	if (directory != NULL && directory[0] != '\0')
		return directory;
	pg_log_error("no data directory specified, and PGDATA is not set");
	try_help();
}

static void
enter_data_directory(const char *path, const Command *command)
{
	struct stat st;

	if (chdir(path) != 0 || stat(".", &st) != 0)
		pg_fatal("could not change directory to \"%s\": %m", path);
	if (access("global/pg_control", R_OK) != 0)
		pg_fatal("\"%s\" is not a data directory that can be read: global/pg_control: %m", path);

	/* The server could not use segments that another user had created. */
	if (command->writes && st.st_uid != geteuid())
	{
		pg_log_error("data directory \"%s\" belongs to another user", path);
		pg_log_error_hint("Run %s as the user who runs the server.", progname);
		exit(WALSPEED_EXIT_ERROR);
	}
	SetDataDirectoryCreatePerm(st.st_mode);
	umask(pg_mode_mask);
}

int
main(int argc, char **argv)
{
	static const struct option options[] = {
		{"pgdata", required_argument, NULL, 'D'},
		{"dbname", required_argument, NULL, 'd'},
		{"force", no_argument, NULL, 'f'},
		{"ring", required_argument, NULL, 1},
		{"json", no_argument, NULL, 2},
		{"drop-tail", no_argument, NULL, 3},
		{NULL, 0, NULL, 0}
	};
	const char *data_directory = NULL;
	const char *connection = NULL;
	WalspeedOptions given = {0};
	const Command *command;
	bool		force = false;
	bool		json = false;
	int			option;

	pg_logging_init(argv[0]);
	progname = get_progname(argv[0]);
	for (int i = 1; i < Min(argc, 3); i++)
	{
		if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-?") == 0)
		{
			usage();
			return 0;
		}
		if (strcmp(argv[i], "--version") == 0 || strcmp(argv[i], "-V") == 0)
		{
			puts("pg_walspeed (PostgreSQL) " PG_VERSION " (walspeed " WALSPEED_VERSION ")");
			return 0;
		}
	}

	while ((option = getopt_long(argc, argv, "D:d:f", options, NULL)) != -1)
	{
		if (option == 'D')
			data_directory = optarg;
		else if (option == 'd' && optarg[0] != '\0')
			connection = optarg;
		else if (option == 'f')
			force = true;
		else if (option == 1 && optarg[0] != '\0')
			given.ring_path = make_absolute_path(optarg);
		else if (option == 2)
			json = true;
		else if (option == 3)
			given.drop_tail = true;
		else
		{
			if (option == 1)
				pg_log_error("no ring specified after --ring");
			else if (option == 'd')
				pg_log_error("no database specified after --dbname");
			try_help();
		}
	}

	if (optind < argc && strcmp(argv[optind], "probe") == 0)
	{
		refuse_option(data_directory != NULL, "probe", "--pgdata");
		refuse_option(connection != NULL, "probe", "--dbname");
		refuse_option(given.ring_path != NULL, "probe", "--ring");
		refuse_option(given.drop_tail, "probe", "--drop-tail");
		refuse_option(force, "probe", "--force");
		walspeed_probe(find_directory(argc - optind - 1, argv + optind + 1), json);
		return 0;
	}

	if (optind < argc && strcmp(argv[optind], "check") == 0)
	{
		refuse_option(given.ring_path != NULL, "check", "--ring");
		refuse_option(given.drop_tail, "check", "--drop-tail");
		refuse_option(force, "check", "--force");
		if (optind + 1 < argc)
		{
			pg_log_error("too many command-line arguments (first is \"%s\")", argv[optind + 1]);
			try_help();
		}
		return walspeed_check(argv[0], require_data_directory(data_directory), connection, json);
	}

	command = find_command(argc - optind, argv + optind);
	data_directory = require_data_directory(data_directory);
	refuse_option(connection != NULL, command->name, "--dbname");
	refuse_option(json, command->name, "--json");
	refuse_option(given.drop_tail && !command->drops_tail, command->name, "--drop-tail");
	refuse_option(force && !command->needs_force, command->name, "--force");
	if (command->needs_force && !force)
	{
		pg_log_error("discarding a ring or WAL loses commits, and can leave the cluster corrupt");
		pg_log_error_hint("Restore a backup or fail over if you can. Otherwise copy the data directory, and add --force.");
		return WALSPEED_EXIT_ERROR;
	}

	enter_data_directory(data_directory, command);
	return command->run(&given);
}
