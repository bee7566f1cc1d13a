/*-------------------------------------------------------------------------
 *
 * protocol.h
 *	  What pg_walspeed and the preflight tell each other.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_PREFLIGHT_PROTOCOL_H
#define WALSPEED_PREFLIGHT_PROTOCOL_H

/* "postgres -C" with this name runs the preflight. It is not a setting. */
#define WALSPEED_PREFLIGHT_NAME "walspeed.preflight"

/* Answers go here, since a library may print anything to standard output. */
#define WALSPEED_ANSWER_FD 3

#define WALSPEED_MESSAGE_FIELDS 4

/* Each type is listed with its fields. A Boolean is "t" or "f". */
typedef enum WalspeedMessageType
{
	/* Facts about the running server, on the preflight's standard input. */
	WALSPEED_FACT_SERVER = 1,	/* its $libdir, has JIT, huge pages held */
	WALSPEED_FACT_SETTING,		/* name, value, role and database */
	WALSPEED_FACT_FUNCTIONS,	/* library, symbols, database */
	WALSPEED_FACT_EXTENSION,	/* name, is available, database */
	WALSPEED_FACT_COLLATION,	/* provider, locale, version, where */
	WALSPEED_FACT_INSTANTS,		/* an array of Unix times */
	WALSPEED_FACT_ZONE,			/* name, an array of its offsets at those */

	/* The preflight's answers. */
	WALSPEED_ANSWER_BEGUN,		/* walspeed's version */
	WALSPEED_ANSWER_DIRECTORY,	/* the data directory */
	WALSPEED_ANSWER_CONFIG_FILE,	/* its path */
	WALSPEED_ANSWER_LOADING,	/* a library to blame for a crash, or "" */
	WALSPEED_ANSWER_BLOCKER,	/* kind, message, remedy, where */
	WALSPEED_ANSWER_NOTE,		/* the same */
	WALSPEED_ANSWER_FATAL,		/* the last blockers have ended it */
	WALSPEED_ANSWER_DONE,
} WalspeedMessageType;

typedef struct WalspeedMessage
{
	WalspeedMessageType type;
	const char *field[WALSPEED_MESSAGE_FIELDS];
} WalspeedMessage;

/*
 * A field that is NULL arrives as "". Returns false, with errno set, on
 * failure.
 */
extern bool walspeed_message_write(FILE *file, const WalspeedMessage *message);

/* Returns NULL at the end of the file. The message lasts until the process ends. */
extern WalspeedMessage *walspeed_message_read(FILE *file);

#endif							/* WALSPEED_PREFLIGHT_PROTOCOL_H */
