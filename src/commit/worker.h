/*-------------------------------------------------------------------------
 *
 * worker.h
 *	  The helper that works ahead of, and behind, the commit engine.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_WORKER_H
#define WALSPEED_WORKER_H

/* The callbacks of its role; see WalspeedRole. */
extern int	walspeed_worker_count(void);
extern void walspeed_worker_begin(void);
extern long walspeed_worker_work(void);

#endif							/* WALSPEED_WORKER_H */
