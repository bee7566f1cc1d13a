/*-------------------------------------------------------------------------
 *
 * logins.c
 *	  Finds what would keep clients out: TLS, pg_hba.conf and pg_ident.conf.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <unistd.h>

#include "libpq/hba.h"
#include "libpq/libpq.h"
#include "postmaster/postmaster.h"
#include "utils/guc.h"
#include "walspeed/preflight/answers.h"
#include "walspeed/preflight/checks.h"

static bool
says(const ErrorData *error, const char *words)
{
	return strstr(error->message_id, words) != NULL;
}

/*
 * Loads the certificate and the key as a reload would, since a start may ask
 * the operator for a passphrase.
 */
void
walspeed_preflight_tls(void)
{
	List	   *errors;

	if (!EnableSSL)
		return;
	ssl_passphrase_command_supports_reload = false;
	if (secure_initialize(false) == 0)
		return;

	errors = walspeed_take_logged();
	foreach_ptr(ErrorData, error, errors)
	{
		if (says(error, "requires a passphrase"))
			walspeed_found(WALSPEED_ANSWER_NOTE, "unchecked", walspeed_place_of("ssl_key_file"),
						   "the private key was not checked, because it needs a passphrase",
						   "Have the passphrase ready for the start, as at any restart.");
		else
			walspeed_found_error(WALSPEED_ANSWER_BLOCKER, "tls", walspeed_place_of("ssl"), error,
								 "Correct the file or the setting that the message names.");
	}
}

/* The parser logs errors and mere remarks alike, and only their words differ. */
static void
report_logged(void)
{
	List	   *errors = walspeed_take_logged();

	foreach_ptr(ErrorData, error, errors)
	{
		int			next = foreach_current_index(error) + 1;

		/* A file that "include_if_exists" names is first logged as an error. */
		if (says(error, "skipping missing") || says(error, "SSL is disabled") ||
			(next < list_length(errors) && says(list_nth(errors, next), "skipping missing")))
			continue;
		walspeed_found_error(WALSPEED_ANSWER_BLOCKER, "authentication", NULL, error,
							 says(error, "by this build") ?
							 "Install a build of walspeed that has this feature, or remove the line." : NULL);
	}
}

void
walspeed_preflight_authentication(void)
{
	(void) walspeed_take_logged();
	(void) load_hba();
	report_logged();

	/*
	 * A server starts without this file. It also starts if the file has
	 * errors, but then has none of its maps.
	 */
	if (access(IdentFileName, F_OK) == 0 || errno != ENOENT)
	{
		(void) load_ident();
		report_logged();
	}
}
