/*-------------------------------------------------------------------------
 *
 * answers.c
 *	  Sends findings to pg_walspeed, and keeps what PostgreSQL logs.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <unistd.h>

#include "utils/guc.h"
#include "utils/guc_tables.h"
#include "utils/memutils.h"
#include "walspeed/preflight/answers.h"
#include "walspeed/version.h"

#define DEFAULT_REMEDY "Correct or remove what the message names."

/* The preflight is one process, which owns these. */
static FILE *answers;
static List *logged;

static void
send_message(const WalspeedMessage *message)
{
	/* There is nobody to tell. pg_walspeed sees that the answers end early. */
	if (answers == NULL || !walspeed_message_write(answers, message))
		_exit(1);
}

void
walspeed_answer(WalspeedMessageType type, const char *field)
{
	WalspeedMessage answer = {type, {field}};

	send_message(&answer);
}

void
walspeed_found(WalspeedMessageType type, const char *kind, const char *where,
			   const char *message, const char *remedy)
{
	WalspeedMessage answer = {type, {kind, message, remedy, where}};

	send_message(&answer);
}

void
walspeed_found_error(WalspeedMessageType type, const char *kind, const char *where,
					 const ErrorData *error, const char *remedy)
{
	const char *message = error->detail ? psprintf("%s. %s", error->message, error->detail) : error->message;

	if (remedy == NULL)
		remedy = error->hint ? error->hint : DEFAULT_REMEDY;
	walspeed_found(type, kind, where ? where : error->context, message, remedy);
}

List *
walspeed_take_logged(void)
{
	List	   *taken = logged;

	logged = NIL;
	return taken;
}

void
walspeed_found_logged(const char *kind, const char *where)
{
	List	   *errors = walspeed_take_logged();

	foreach_ptr(ErrorData, error, errors)
	{
		if (error->sqlerrcode != ERRCODE_SUCCESSFUL_COMPLETION)
			walspeed_found_error(WALSPEED_ANSWER_BLOCKER, kind, where, error, NULL);
	}
}

static void
keep_logged(ErrorData *error)
{
	MemoryContext old_context = MemoryContextSwitchTo(TopMemoryContext);

	error->output_to_server = false;
	if (error->elevel == LOG)
		logged = lappend(logged, CopyErrorData());
	else if (error->elevel >= FATAL)
	{
		/* This one only sums up the errors that the parser has logged. */
		if (strcmp(error->message_id, "configuration file \"%s\" contains errors") == 0)
			walspeed_found_logged("setting", NULL);
		else
			walspeed_found_error(WALSPEED_ANSWER_BLOCKER, "start", NULL, error, NULL);
		walspeed_answer(WALSPEED_ANSWER_FATAL, NULL);
	}
	MemoryContextSwitchTo(old_context);
}

void
walspeed_answers_begin(void)
{
	answers = fdopen(WALSPEED_ANSWER_FD, "w");
	walspeed_answer(WALSPEED_ANSWER_BEGUN, WALSPEED_VERSION);

	/*
	 * The configuration's own values are still checked, but cannot hide a
	 * message.
	 */
	SetConfigOption("log_min_messages", "log", PGC_POSTMASTER, PGC_S_OVERRIDE);
	SetConfigOption("lc_messages", "C", PGC_POSTMASTER, PGC_S_OVERRIDE);
	emit_log_hook = keep_logged;
}

ErrorData *
walspeed_try(void (*step) (const void *arg), const void *arg)
{
	MemoryContext context = CurrentMemoryContext;
	ErrorData  *volatile error = NULL;

	PG_TRY();
	{
		step(arg);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
	}
	PG_END_TRY();
	return error;
}

const char *
walspeed_place_of(const char *setting)
{
	const struct config_generic *variable = find_option(setting, false, false, FATAL);

	if (variable->source == PGC_S_FILE)
		return psprintf("%s, at line %d of \"%s\"", setting, variable->sourceline, variable->sourcefile);
	if (variable->source == PGC_S_ARGV)
		return psprintf("%s, on the server's command line", setting);
	return setting;
}
