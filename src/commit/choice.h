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

/* Touches no file. */
extern void walspeed_engine_select(void);

/* Setting this up examines the storage, and only then is the choice final. */
extern const WalspeedShmem walspeed_choice_shmem;

/* Why the engine is the one in force. */
extern const char *walspeed_choice_reason(void);

/* In the startup process, before recovery. */
extern void walspeed_choice_announce(void);

#endif							/* WALSPEED_CHOICE_H */
