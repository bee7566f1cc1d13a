/*-------------------------------------------------------------------------
 *
 * run.c
 *	  Runs the preflight, and takes its answers.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/logging.h"
#include "common/string.h"
#include "walspeed/cli/check/run.h"
#include "walspeed/preflight/protocol.h"
#include "walspeed/version.h"

typedef struct Run
{
	int			status;			/* as from waitpid() */
	char		printed[1024];	/* the start of its output */
	bool		begun;
	bool		done;
	bool		told_why;		/* it has sent the error that ended it */
	const char *data_directory;
	const char *loading;
} Run;

static char server[MAXPGPATH];

void
walspeed_run_find_server(const char *argv0)
{
	if (find_my_exec(argv0, server) < 0)
		pg_fatal("could not find own program executable");
	get_parent_directory(server);
	join_path_components(server, server, "postgres");
}

FILE *
walspeed_memory_file(void)
{
	int			fd = memfd_create("pg_walspeed", MFD_CLOEXEC);
	FILE	   *file = fd >= 0 ? fdopen(fd, "w+") : NULL;

	if (file == NULL)
		pg_fatal("could not create a file in memory: %m");
	return file;
}

/* Whatever the options are, the -C before them keeps any "postgres" from starting. */
static char **
make_arguments(const SimpleStringList *options, bool only_locate)
{
	char	  **arguments;
	int			count = 0;

	for (SimpleStringListCell *option = options->head; option != NULL; option = option->next)
		count++;
	arguments = pg_malloc0_array(char *, count + 6);
	count = 0;
	arguments[count++] = server;
	arguments[count++] = "-C";
	arguments[count++] = WALSPEED_PREFLIGHT_NAME;
	if (only_locate)
	{
		arguments[count++] = "-C";
		arguments[count++] = "data_directory";
	}
	for (SimpleStringListCell *option = options->head; option != NULL; option = option->next)
		arguments[count++] = option->val;
	return arguments;
}

static int
spawn_and_wait(char **arguments, FILE *facts, FILE *printed, FILE *answers)
{
	posix_spawn_file_actions_t actions;
	pid_t		pid;
	int			status;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, fileno(facts), STDIN_FILENO);
	posix_spawn_file_actions_adddup2(&actions, fileno(printed), STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, fileno(printed), STDERR_FILENO);
	posix_spawn_file_actions_adddup2(&actions, fileno(answers), WALSPEED_ANSWER_FD);
	if ((errno = posix_spawn(&pid, server, &actions, NULL, arguments, environ)) != 0)
	{
		pg_log_error("could not run \"%s\": %m", server);
		pg_log_error_hint("Install walspeed's server beside pg_walspeed, where the cluster's owner can run it.");
		exit(1);
	}
	posix_spawn_file_actions_destroy(&actions);
	if (waitpid(pid, &status, 0) < 0)
		pg_fatal("could not wait for \"%s\": %m", server);
	return status;
}

static void
take_answer(const WalspeedMessage *answer, Run *run, WalspeedOutcome *outcome)
{
	const char *const *field = answer->field;

	switch (answer->type)
	{
		case WALSPEED_ANSWER_BEGUN:
			run->begun = strcmp(field[0], WALSPEED_VERSION) == 0;
			break;
		case WALSPEED_ANSWER_DIRECTORY:
			run->data_directory = field[0];
			break;
		case WALSPEED_ANSWER_CONFIG_FILE:
			outcome->config_file = field[0];
			break;
		case WALSPEED_ANSWER_LOADING:
			run->loading = field[0];
			break;
		case WALSPEED_ANSWER_BLOCKER:
		case WALSPEED_ANSWER_NOTE:
			walspeed_outcome_add(outcome, answer->type == WALSPEED_ANSWER_BLOCKER,
								 field[0], field[3], field[1], field[2]);
			break;
		case WALSPEED_ANSWER_FATAL:
			run->told_why = true;
			break;
		case WALSPEED_ANSWER_DONE:
			run->done = true;
			break;
		default:
			break;
	}
}

static Run
run_server(const SimpleStringList *options, bool only_locate, FILE *facts, WalspeedOutcome *outcome)
{
	FILE	   *printed = walspeed_memory_file();
	FILE	   *answers = walspeed_memory_file();
	Run			run = {.loading = ""};
	WalspeedMessage *answer;

	rewind(facts);
	run.status = spawn_and_wait(make_arguments(options, only_locate), facts, printed, answers);
	rewind(answers);
	while ((answer = walspeed_message_read(answers)) != NULL)
		take_answer(answer, &run, outcome);
	rewind(printed);
	run.printed[fread(run.printed, 1, sizeof(run.printed) - 1, printed)] = '\0';
	pg_strip_crlf(run.printed);
	fclose(printed);
	fclose(answers);

	if (!run.begun)
	{
		pg_log_error("\"%s\" did not answer as the server of walspeed %s", server, WALSPEED_VERSION);
		if (run.printed[0] != '\0')
			pg_log_error_detail("It printed: %s", run.printed);
		pg_log_error_hint("Run the pg_walspeed that is installed beside walspeed's \"postgres\".");
		exit(1);
	}
	return run;
}

const char *
walspeed_run_locate(const SimpleStringList *options, WalspeedOutcome *outcome)
{
	FILE	   *no_facts = walspeed_memory_file();
	Run			run = run_server(options, true, no_facts, outcome);

	fclose(no_facts);
	return run.data_directory;
}

bool
walspeed_run_preflight(const SimpleStringList *options, FILE *facts, WalspeedOutcome *outcome)
{
	Run			run = run_server(options, false, facts, outcome);
	const char *end = run.printed[0] != '\0' && WIFEXITED(run.status) ?
		pg_strdup(run.printed) : wait_result_to_str(run.status);

	if (run.done || run.told_why)
		return run.done;
	if (run.loading[0] != '\0')
		walspeed_outcome_add(outcome, true, "library", NULL,
							 psprintf("the server died or hung while it loaded library \"%s\": %s", run.loading, end),
							 "Install a sound build of the library for PostgreSQL " PG_MAJORVERSION ", or remove what uses it.");
	else
		walspeed_outcome_add(outcome, true, "start", NULL, psprintf("the server would not start: %s", end),
							 "Correct or remove what the message names.");
	return false;
}
