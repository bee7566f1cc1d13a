/*-------------------------------------------------------------------------
 *
 * choice.h
 *	  Chooses the commit engine, and says why.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_CHOICE_H
#define WALSPEED_CHOICE_H

#include "walspeed/core/shmem.h"

/* The postmaster calls this once the settings are read. It touches no file. */
extern void walspeed_engine_select(void);

/* Setting this up examines the storage, and only then is the choice final. */
extern const WalspeedShmem walspeed_choice_shmem;

/*
 * Why the engine is the one in force, for the view. The text may be palloc'd.
 */
extern const char *walspeed_choice_reason(void);

/* The startup process logs the choice with this, before recovery. */
extern void walspeed_choice_announce(void);

#endif							/* WALSPEED_CHOICE_H */
