/*-------------------------------------------------------------------------
 *
 * catalogs.c
 *	  Asks the running server what its databases use.
 *
 * Each row of a query becomes one of the preflight's facts; see protocol.h.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include <time.h>

#include "common/logging.h"
#include "common/string.h"
#include "lib/stringinfo.h"
#include "libpq-fe.h"
#include "utils/pidfile.h"
#include "walspeed/cli/check/catalogs.h"
#include "walspeed/cli/check/files.h"
#include "walspeed/preflight/protocol.h"

#define DAY_S (24 * 60 * 60)
#define YEAR_S (365 * DAY_S)

/*
 * Whatever a database's owner has set, our sessions write nothing, run none of
 * that owner's code, and wait for nothing for long.
 */
#define SESSION_OPTIONS \
	"-c search_path= -c role=none -c default_transaction_read_only=on -c event_triggers=off " \
	"-c session_preload_libraries= -c local_preload_libraries= -c jit=off " \
	"-c lock_timeout=10s -c statement_timeout=60s"

typedef struct Server
{
	const char *host;
	const char *port;
	const char *connection;
} Server;

typedef struct Question
{
	WalspeedMessageType type;
	const char *query;
} Question;

static const Question about_the_server[] = {
	{WALSPEED_FACT_SERVER,
		"SELECT setting,"
		"  pg_stat_file(format('%s/%s.so', setting, current_setting('jit_provider')), true) IS DISTINCT FROM NULL,"
		"  CASE current_setting('huge_pages_status') WHEN 'on' THEN current_setting('shared_memory_size_in_huge_pages') END"
	" FROM pg_config WHERE name = 'PKGLIBDIR'"},
	{WALSPEED_FACT_SETTING,
		"SELECT option_name, option_value,"
		"  concat_ws(' in ', coalesce('role \"' || rolname || '\"', 'every role'), 'database \"' || datname || '\"')"
		" FROM pg_db_role_setting"
		"  LEFT JOIN pg_roles r ON r.oid = setrole"
		"  LEFT JOIN pg_database d ON d.oid = setdatabase,"
		"  pg_options_to_table(setconfig)"
	" WHERE option_name LIKE '%\\_libraries' OR option_name ILIKE 'timezone' ORDER BY 3"},
};

static const Question about_each_database[] = {
	{WALSPEED_FACT_FUNCTIONS,
		"SELECT probin, string_agg(DISTINCT prosrc, ' '), current_database()"
		" FROM pg_proc JOIN pg_language l ON l.oid = prolang"
	" WHERE lanname = 'c' GROUP BY 1 ORDER BY 1"},
	{WALSPEED_FACT_EXTENSION,
		"SELECT extname, extname IN (SELECT name FROM pg_available_extensions), current_database()"
	" FROM pg_extension ORDER BY 1"},

	/*
	 * Nothing records a dependency on a built-in collation, such as
	 * "unicode".
	 */
	{WALSPEED_FACT_COLLATION,
		"SELECT datlocprovider, coalesce(datlocale, datcollate), pg_database_collation_actual_version(oid),"
		"  format('the default of database \"%s\"', datname)"
		" FROM pg_database WHERE datname = current_database()"
		" UNION ALL "
		"SELECT collprovider, coalesce(colllocale, collcollate), pg_collation_actual_version(oid),"
		"  format('collation \"%s\" in database \"%s\"', collname, current_database())"
		" FROM pg_collation WHERE collprovider <> 'd' AND oid IN ("
		"  SELECT attcollation FROM pg_attribute WHERE NOT attisdropped"
		"  UNION SELECT unnest(partcollation) FROM pg_partitioned_table"
		"  UNION SELECT rngcollation FROM pg_range"
	"  UNION SELECT refobjid FROM pg_depend WHERE refclassid = 'pg_collation'::regclass)"},
};

/* AT TIME ZONE would take a name such as "CET" for the abbreviation. */
static const char *const zones_query =
"SELECT name, ARRAY(SELECT (date_part('epoch', to_timestamp(t) AT TIME ZONE name) - t)::int"
"  FROM unnest($1::int8[]) t)"
" FROM pg_timezone_names"
" WHERE name !~ '^(posix|right|localtime)' AND upper(name) NOT IN (SELECT abbrev FROM pg_timezone_abbrevs)"
" ORDER BY 1";

static const char *
error_of(const PGconn *conn)
{
	char	   *message = pg_strdup(PQerrorMessage(conn));

	pg_strip_crlf(message);
	return message;
}

/* By default we go where the server says that it listens, whatever PGHOST says. */
static Server
find_server(char *pid_file, const char *connection)
{
	const char *line[LOCK_FILE_LINE_LISTEN_ADDR + 1];
	Server		server = {.connection = connection};

	for (int i = 1; i < lengthof(line); i++)
		line[i] = pid_file ? strsep(&pid_file, "\n") : "";
	server.port = line[LOCK_FILE_LINE_PORT];
	server.host = line[LOCK_FILE_LINE_SOCKET_DIR];
	if (server.host[0] == '\0')
		server.host = line[LOCK_FILE_LINE_LISTEN_ADDR];
	if (strcmp(server.host, "*") == 0)
		server.host = "localhost";
	return server;
}

/* Later keywords win, and libpq takes only the first "dbname" for a connection string. */
static PGconn *
connect_to(const Server *server, const char *database)
{
	const char *keywords[] = {"host", "port", "connect_timeout", "fallback_application_name",
	"dbname", "dbname", "options", "client_encoding", NULL};
	const char *values[] = {server->host, server->port, "10", "pg_walspeed",
	server->connection, database, SESSION_OPTIONS, "SQL_ASCII", NULL};

	return PQconnectdbParams(keywords, values, true);
}

/* Returns NULL on failure. */
static PGresult *
ask(PGconn *conn, const char *query, const char *parameter)
{
	PGresult   *result = PQexecParams(conn, query, parameter ? 1 : 0, NULL, &parameter, NULL, NULL, 0);

	if (PQresultStatus(result) == PGRES_TUPLES_OK)
		return result;
	PQclear(result);
	return NULL;
}

static void
write_fact(FILE *facts, const WalspeedMessage *fact)
{
	if (!walspeed_message_write(facts, fact))
		pg_fatal("could not write to a file in memory: %m");
}

/* Each row is a fact. */
static bool
copy_answer(PGconn *conn, WalspeedMessageType type, const char *query, const char *parameter, FILE *facts)
{
	PGresult   *result = ask(conn, query, parameter);

	if (result == NULL)
		return false;
	Assert(PQnfields(result) <= WALSPEED_MESSAGE_FIELDS);
	for (int row = 0; row < PQntuples(result); row++)
	{
		WalspeedMessage fact = {type};

		for (int column = 0; column < PQnfields(result); column++)
			fact.field[column] = PQgetvalue(result, row, column);
		write_fact(facts, &fact);
	}
	PQclear(result);
	return true;
}

static bool
copy_answers(PGconn *conn, const Question *questions, int count, FILE *facts)
{
	for (int i = 0; i < count; i++)
		if (!copy_answer(conn, questions[i].type, questions[i].query, NULL, facts))
			return false;
	return true;
}

/*
 * New rules for a zone concern the years about now, where we look once a week.
 * Corrections reach further back, and twice a year finds most of those.
 */
static bool
copy_zones(PGconn *conn, FILE *facts)
{
	int64		now = time(NULL);
	WalspeedMessage fact = {WALSPEED_FACT_INSTANTS};
	StringInfoData instants;

	initStringInfo(&instants);
	for (int64 t = 15 * DAY_S; t < now + INT64CONST(3) * YEAR_S; t += t < now - 2 * YEAR_S ? YEAR_S / 2 : 7 * DAY_S)
		appendStringInfo(&instants, "%c" INT64_FORMAT, instants.len == 0 ? '{' : ',', t);
	appendStringInfoChar(&instants, '}');
	fact.field[0] = instants.data;
	write_fact(facts, &fact);
	return copy_answer(conn, WALSPEED_FACT_ZONE, zones_query, instants.data, facts);
}

static bool
read_database(const Server *server, const char *name, FILE *facts, WalspeedOutcome *outcome)
{
	PGconn	   *conn = connect_to(server, name);
	bool		ok = PQstatus(conn) == CONNECTION_OK &&
		copy_answers(conn, about_each_database, lengthof(about_each_database), facts);

	if (!ok)
		walspeed_outcome_add(outcome, true, "unchecked", psprintf("database \"%s\"", name),
							 psprintf("a database could not be checked: %s", error_of(conn)),
							 "Let the check's user connect to every database, and check again.");
	PQfinish(conn);
	return ok;
}

/* A standby has its primary's system identifier, but not its postmaster.pid. */
static PGconn *
connect_to_owner(const char *data_directory, const char *connection, Server *server)
{
	char	   *pid_file = walspeed_read_text(data_directory, "postmaster.pid");
	PGconn	   *conn;
	PGresult   *result;

	/* Given no host, libpq would try some other server. */
	*server = find_server(pid_file ? pg_strdup(pid_file) : NULL, connection);
	if (pid_file == NULL || server->host[0] == '\0')
	{
		pg_log_error("no server is running in data directory \"%s\"", data_directory);
		pg_log_error_hint("Start the server, or leave out --dbname to check only the files.");
		exit(1);
	}
	conn = connect_to(server, NULL);
	if (PQstatus(conn) != CONNECTION_OK || (result = ask(conn, "SELECT pg_read_file('postmaster.pid')", NULL)) == NULL)
	{
		pg_log_error("%s", error_of(conn));
		pg_log_error_hint("Connect straight to the server as a superuser, as with -d \"dbname=postgres user=postgres\". A password can come from PGPASSWORD or the owner's .pgpass.");
		exit(1);
	}
	if (strcmp(PQgetvalue(result, 0, 0), pid_file) != 0)
	{
		pg_log_error("the connection leads to another server than that of data directory \"%s\"", data_directory);
		pg_log_error_hint("Leave out the host and the port, and the check finds them itself.");
		exit(1);
	}
	PQclear(result);
	return conn;
}

bool
walspeed_catalogs_read(const char *data_directory, const char *connection, FILE *facts, WalspeedOutcome *outcome)
{
	Server		server;
	PGconn	   *conn = connect_to_owner(data_directory, connection, &server);
	PGresult   *databases;
	bool		ok = true;

	/* A limit of -2 marks a database whose DROP was interrupted. */
	if (!copy_answers(conn, about_the_server, lengthof(about_the_server), facts) || !copy_zones(conn, facts) ||
		(databases = ask(conn, "SELECT datname, datallowconn FROM pg_database"
						 " WHERE datname <> 'template0' AND datconnlimit <> -2 ORDER BY 1", NULL)) == NULL)
		pg_fatal("could not query the running server: %s", error_of(conn));
	PQfinish(conn);

	for (int row = 0; row < PQntuples(databases); row++)
	{
		const char *name = PQgetvalue(databases, row, 0);

		if (PQgetvalue(databases, row, 1)[0] == 't')
			ok &= read_database(&server, name, facts, outcome);
		else
			walspeed_outcome_add(outcome, false, "unchecked", psprintf("database \"%s\"", name),
								 "a database that allows no connections was not checked",
								 "If it will be used, allow connections to it and check again.");
	}
	PQclear(databases);
	return ok;
}
