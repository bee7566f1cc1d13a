/*-------------------------------------------------------------------------
 *
 * salvage.h
 *	  Keeps a copy of stale records before they are erased.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_SALVAGE_H
#define WALSPEED_SALVAGE_H

#include "walspeed/commit/stale/survey.h"

#define WALSPEED_SALVAGE_DIR "walspeed_salvage"

typedef enum WalspeedSalvageKind
{
	WALSPEED_SALVAGE_ROUTINE,	/* no damage is known; the copy expires */
	WALSPEED_SALVAGE_GIVEN_UP,	/* kept until the operator deletes it */
} WalspeedSalvageKind;

/*
 * Durably saves what the survey found, and returns the directory. On failure it
 * leaves nothing behind, returns NULL, and says why in "failure".
 */
extern char *walspeed_salvage(const WalspeedSurvey *survey, WalspeedSalvageKind kind, char **failure);

/* Deletes the routine copies that are too old or too many. Call it once the records are erased. */
extern void walspeed_salvage_expire(void);

/* Durably creates WALSPEED_SALVAGE_DIR if it is missing. Returns false with errno set. */
extern bool walspeed_salvage_make_home(void);

#endif							/* WALSPEED_SALVAGE_H */
