/*-------------------------------------------------------------------------
 *
 * outcome.h
 *	  What a check has found.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_CHECK_OUTCOME_H
#define WALSPEED_CHECK_OUTCOME_H

#include "fe_utils/simple_list.h"

typedef struct WalspeedFinding
{
	bool		blocks;			/* otherwise it is a note */
	const char *kind;
	const char *message;
	const char *remedy;
	SimpleStringList where;
	struct WalspeedFinding *next;
} WalspeedFinding;

typedef struct WalspeedOutcome
{
	const char *directory;
	const char *config_file;	/* NULL if the check ended early */
	bool		connected;
	bool		complete;		/* nothing kept a check from running */
	WalspeedFinding *findings;	/* the blockers come first */
} WalspeedOutcome;

/*
 * A finding that differs from an earlier one only in its place joins that one.
 * "where" may be NULL or empty. The other strings must last.
 */
extern void walspeed_outcome_add(WalspeedOutcome *outcome, bool blocks, const char *kind, const char *where,
								 const char *message, const char *remedy);

/* Counts the blockers, or the notes. */
extern int	walspeed_outcome_count(const WalspeedOutcome *outcome, bool blocks);

/* Will the switch work? */
extern bool walspeed_outcome_is_go(const WalspeedOutcome *outcome);

#endif							/* WALSPEED_CHECK_OUTCOME_H */
