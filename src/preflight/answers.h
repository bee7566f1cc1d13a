/*-------------------------------------------------------------------------
 *
 * answers.h
 *	  Sends findings to pg_walspeed, and keeps what PostgreSQL logs.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_PREFLIGHT_ANSWERS_H
#define WALSPEED_PREFLIGHT_ANSWERS_H

#include "nodes/pg_list.h"
#include "walspeed/preflight/protocol.h"

/* Called once. From then on nothing reaches the server's log. */
extern void walspeed_answers_begin(void);

extern void walspeed_answer(WalspeedMessageType type, const char *field);

/*
 * Sends a blocker or a note. docs/pg_walspeed.md lists the kinds. "where" may
 * be NULL.
 */
extern void walspeed_found(WalspeedMessageType type, const char *kind, const char *where,
						   const char *message, const char *remedy);

/* The same, in the words of an error. Its hint is the remedy if that is NULL. */
extern void walspeed_found_error(WalspeedMessageType type, const char *kind, const char *where,
								 const ErrorData *error, const char *remedy);

/* The ErrorData of each message at level LOG since the last call. */
extern List *walspeed_take_logged(void);

/*
 * Sends a blocker for each of those that has an error code. The others are
 * only news, such as that an optional file is missing.
 */
extern void walspeed_found_logged(const char *kind, const char *where);

/*
 * Runs one step, and returns the ERROR that it raised, or NULL. Nothing is
 * rolled back, which does no harm in a process that is about to exit.
 */
extern ErrorData *walspeed_try(void (*step) (const void *arg), const void *arg);

/* Names a setting and the place that gave it its value. */
extern const char *walspeed_place_of(const char *setting);

#endif							/* WALSPEED_PREFLIGHT_ANSWERS_H */
