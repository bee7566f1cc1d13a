/*-------------------------------------------------------------------------
 *
 * helpers.h
 *	  The background workers that help with replay.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_HELPERS_H
#define WALSPEED_REPLAY_HELPERS_H

typedef enum WalspeedHelper
{
	WALSPEED_DECODER,
	WALSPEED_CLEANER,
	WALSPEED_NUM_HELPERS,
} WalspeedHelper;

extern Size walspeed_helpers_shmem_size(void);
extern void walspeed_helpers_shmem_init(void);
extern bool walspeed_helper_is_running(WalspeedHelper helper);

/* In the startup process. */
extern const char *walspeed_helpers_begin(void);
extern void walspeed_helpers_tick(int64 now_ns);
extern void walspeed_helpers_end(void);
extern void walspeed_helper_wake(WalspeedHelper helper);

/* In a helper. */
extern bool walspeed_helper_must_stop(void);
extern void walspeed_helper_sleep(long timeout_ms);

#endif							/* WALSPEED_REPLAY_HELPERS_H */
