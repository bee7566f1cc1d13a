/*-------------------------------------------------------------------------
 *
 * choice.h
 *	  Chooses the commit engine, and says why.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_CHOICE_H
#define WALSPEED_CHOICE_H

/* Touches no file. */
extern void walspeed_engine_select(void);

/* The choice is final only once the storage has been examined, in the second. */
extern Size walspeed_choice_shmem_size(void);
extern void walspeed_choice_shmem_init(void);

/* Why the engine is the one in force. */
extern const char *walspeed_choice_reason(void);

/* In the startup process, before recovery. */
extern void walspeed_choice_announce(void);

#endif							/* WALSPEED_CHOICE_H */
