/*-------------------------------------------------------------------------
 *
 * files.c
 *	  Reads the small files of a data directory.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "common/logging.h"
#include "common/string.h"
#include "lib/stringinfo.h"
#include "walspeed/cli/check/files.h"

char *
walspeed_read_text(const char *directory, const char *name)
{
	char	   *path = psprintf("%s/%s", directory, name);
	FILE	   *file = fopen(path, "r");
	StringInfoData text;

	if (file == NULL && errno == ENOENT)
		return NULL;
	if (file == NULL)
		pg_fatal("could not open file \"%s\" for reading: %m", path);
	initStringInfo(&text);
	while (pg_get_line_append(file, &text, NULL))
		continue;
	if (ferror(file))
		pg_fatal("could not read file \"%s\": %m", path);
	fclose(file);
	return text.data;
}
