/*-------------------------------------------------------------------------
 *
 * cluster.c
 *	  Finds a cluster's data directory, configuration and owner.
 *
 * Debian keeps the configuration in /etc/postgresql, apart from the data, and the
 * user may name either. We never read a configuration file here, but ask the
 * server which data directory a command line would lead it to.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include <glob.h>
#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/logging.h"
#include "walspeed/cli/check/cluster.h"
#include "walspeed/cli/check/files.h"
#include "walspeed/cli/check/options.h"
#include "walspeed/cli/check/run.h"

#define CONFIG_FILE "postgresql.conf"

#define WHAT_TO_NAME "Name a cluster's data directory, or the directory of its \"" CONFIG_FILE "\"."

pg_noreturn static void
give_up(const char *problem, const char *hint)
{
	pg_log_error("%s", problem);
	pg_log_error_hint("%s", hint);
	exit(1);
}

static struct stat
examine_directory(const char *path)
{
	struct stat st;

	if (stat(psprintf("%s/.", path), &st) == 0)
		return st;
	if (errno == EACCES)
		give_up(psprintf("could not read directory \"%s\": %m", path), "Run the check as the server's user, or as root.");
	give_up(psprintf("could not read directory \"%s\": %m", path), WHAT_TO_NAME);
}

static bool
has_file(const char *directory, const char *name)
{
	return access(psprintf("%s/%s", directory, name), F_OK) == 0;
}

/* The configuration can name any library, so root must never load those itself. */
static void
become_owner(const struct stat *st)
{
	const struct passwd *owner;
	gid_t		group;

	if (geteuid() != 0 || st->st_uid == 0)
		return;

	/* In a container, the owner may have no name. */
	owner = getpwuid(st->st_uid);
	group = owner ? owner->pw_gid : st->st_gid;
	if (owner != NULL)
		setenv("HOME", owner->pw_dir, 1);
	if ((owner ? initgroups(pg_strdup(owner->pw_name), group) : setgroups(0, NULL)) != 0 ||
		setgid(group) != 0 || setuid(st->st_uid) != 0)
		pg_fatal("could not become the cluster's owner, user %ld: %m", (long) st->st_uid);
}

static void
enter_data_directory(const char *path)
{
	struct stat st = examine_directory(path);
	char	   *version;

	become_owner(&st);
	if (st.st_uid == 0)
		give_up(psprintf("data directory \"%s\" belongs to root, who cannot run a server", path),
				"Give it to the server's user.");
	if (st.st_uid != geteuid())
		give_up(psprintf("data directory \"%s\" belongs to another user", path),
				"Run the check as the server's user, or as root.");

	if ((version = walspeed_read_text(path, "PG_VERSION")) == NULL)
		give_up(psprintf("\"%s\" is not a data directory: it has no \"PG_VERSION\"", path), WHAT_TO_NAME);
	version[strspn(version, "0123456789.")] = '\0';
	if (version[0] == '\0')
		give_up(psprintf("file \"%s/PG_VERSION\" does not hold a version", path), "Restore that file from a backup.");
	if (strcmp(version, PG_MAJORVERSION) != 0)
		give_up(psprintf("data directory \"%s\" is of PostgreSQL %s, and this walspeed is PostgreSQL %s", path, version, PG_MAJORVERSION),
				atoi(version) < PG_MAJORVERSION_NUM ? "Upgrade the cluster with pg_upgrade, which has a check of its own." :
				"This walspeed cannot run a cluster of a later version.");
}

/* Of two options that name one thing, the server takes the later. */
static SimpleStringList
make_options(const char *data_directory, const char *last_options, const char *config_directory)
{
	SimpleStringList options = {0};

	if (data_directory != NULL)
		simple_string_list_append(&options, psprintf("-D%s", data_directory));
	if (last_options != NULL)
		walspeed_options_split(last_options, &options);
	if (config_directory != NULL)
	{
		simple_string_list_append(&options, psprintf("-D%s", config_directory));
		simple_string_list_append(&options, psprintf("--config_file=%s/" CONFIG_FILE, config_directory));
	}
	return options;
}

/*
 * Takes these options if they lead to the cluster's data directory. With
 * "or_errors", also takes them if errors keep us from telling.
 */
static bool
try_options(WalspeedCluster *cluster, SimpleStringList options, bool or_errors)
{
	WalspeedOutcome errors = {0};
	const char *found = walspeed_run_locate(&options, &errors);
	struct stat wanted = examine_directory(cluster->data_directory);
	struct stat st;

	cluster->options = options;
	if (found == NULL)
		return or_errors && errors.findings != NULL;
	return stat(found, &st) == 0 && st.st_dev == wanted.st_dev && st.st_ino == wanted.st_ino;
}

static bool
try_debian_clusters(WalspeedCluster *cluster, const char *last_options)
{
	const char *root = getenv("PG_CLUSTER_CONF_ROOT");
	glob_t		found;

	if (glob(psprintf("%s/" PG_MAJORVERSION "/*", root ? root : "/etc/postgresql"), 0, NULL, &found) != 0)
		return false;
	for (size_t i = 0; i < found.gl_pathc; i++)
		if (try_options(cluster, make_options(NULL, last_options, found.gl_pathv[i]), false))
			return true;
	return false;
}

/*
 * The last start's options come first. They mislead if they had a relative
 * path, or if the directory has been moved or copied since.
 */
static void
find_configuration(WalspeedCluster *cluster, const char *last_options)
{
	const char *data = cluster->data_directory;

	if (try_options(cluster, make_options(data, last_options, NULL), true) ||
		try_options(cluster, make_options(NULL, last_options, data), true) ||
		try_debian_clusters(cluster, last_options))
		return;
	give_up(psprintf("could not find a \"" CONFIG_FILE "\" for data directory \"%s\"", data),
			"Name the directory that holds that file instead.");
}

bool
walspeed_cluster_find(const char *path, WalspeedCluster *cluster, WalspeedOutcome *outcome)
{
	const char *given = make_absolute_path(path);
	struct stat st = examine_directory(given);
	bool		is_data_directory = has_file(given, "PG_VERSION");
	const char *last_options;

	/* The owner may have no right to the directory that root was in. */
	if (chdir("/") != 0)
		pg_fatal("could not change directory to \"/\": %m");
	unsetenv("PGDATA");

	cluster->data_directory = given;
	if (!is_data_directory)
	{
		SimpleStringList options = make_options(NULL, NULL, given);
		WalspeedOutcome errors = {0};

		if (!has_file(given, CONFIG_FILE))
			give_up(psprintf("directory \"%s\" has neither \"PG_VERSION\" nor \"" CONFIG_FILE "\"", given), WHAT_TO_NAME);
		become_owner(&st);
		if ((cluster->data_directory = walspeed_run_locate(&options, &errors)) == NULL)
		{
			if (errors.findings == NULL)
				give_up(psprintf("the configuration in \"%s\" leads to no data directory", given), WHAT_TO_NAME);
			outcome->findings = errors.findings;
			return false;
		}
	}

	enter_data_directory(cluster->data_directory);
	last_options = walspeed_read_text(cluster->data_directory, "postmaster.opts");
	if (is_data_directory)
		find_configuration(cluster, last_options);
	else if (!try_options(cluster, make_options(NULL, last_options, given), true))
		give_up(psprintf("the options in \"%s/postmaster.opts\" name another data directory", cluster->data_directory),
				"Name the data directory that the server uses.");
	return true;
}
