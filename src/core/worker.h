/*-------------------------------------------------------------------------
 *
 * worker.h
 *	  The background worker.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_WORKER_H
#define WALSPEED_WORKER_H

/* Does a little work; returns the milliseconds until it wants to run again. */
typedef long (*WalspeedJob) (void);

extern bool walspeed_am_worker;

extern void walspeed_worker_register(WalspeedJob job);
extern Size walspeed_worker_shmem_size(void);
extern void walspeed_worker_shmem_init(void);
extern bool walspeed_worker_is_running(void);
extern bool walspeed_worker_wake(void);

#endif							/* WALSPEED_WORKER_H */
