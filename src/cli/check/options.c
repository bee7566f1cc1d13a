/*-------------------------------------------------------------------------
 *
 * options.c
 *	  Recovers a server's command line from postmaster.opts.
 *
 * PostgreSQL puts each argument in double quotes and escapes nothing, so a value
 * such as archive_command=cp "%p" "/dir/%f" looks like two. But a postmaster takes
 * only switches and their values, so what follows a value begins with a hyphen.
 * No shell sees the text.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "walspeed/cli/check/options.h"

#define BETWEEN "\" \""

void
walspeed_options_split(const char *text, SimpleStringList *options)
{
	const char *word = strstr(text, " \"");
	const char *last_quote = strrchr(text, '"');

	if (word == NULL)
		return;
	for (word += 2; word <= last_quote;)
	{
		bool		is_bare_switch = word[0] == '-' && word[strcspn(word, "\"= ")] == '"';
		const char *end = strstr(word, is_bare_switch ? BETWEEN : BETWEEN "-");

		if (end == NULL)
			end = last_quote;
		simple_string_list_append(options, pnstrdup(word, end - word));
		if (end == last_quote)
			break;
		word = end + strlen(BETWEEN);
	}
}
