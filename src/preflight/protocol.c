/*-------------------------------------------------------------------------
 *
 * protocol.c
 *	  Writes and reads the messages between pg_walspeed and the preflight.
 *
 * A message is a byte for its type and then its fields, each ended by a zero
 * byte, so no text needs quoting. Both ends come from one build.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "walspeed/preflight/protocol.h"

bool
walspeed_message_write(FILE *file, const WalspeedMessage *message)
{
	fputc(message->type, file);
	for (int i = 0; i < WALSPEED_MESSAGE_FIELDS; i++)
	{
		fputs(message->field[i] ? message->field[i] : "", file);
		fputc('\0', file);
	}

	/* What has been found must survive a crash in the next step. */
	return fflush(file) == 0 && !ferror(file);
}

WalspeedMessage *
walspeed_message_read(FILE *file)
{
	WalspeedMessage *message = palloc_object(WalspeedMessage);

	message->type = fgetc(file);
	for (int i = 0; i < WALSPEED_MESSAGE_FIELDS; i++)
	{
		char	   *text = NULL;
		size_t		size = 0;

		if (getdelim(&text, &size, '\0', file) < 0)
			return NULL;
		message->field[i] = text;
	}
	return message;
}
