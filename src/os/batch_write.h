/*-------------------------------------------------------------------------
 *
 * batch_write.h
 *	  Several direct writes in flight from one process.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_OS_BATCH_WRITE_H
#define WALSPEED_OS_BATCH_WRITE_H

#define WALSPEED_MAX_BATCH_WRITES 256

/*
 * Starts a write. The caller must keep "src" unchanged, and "succeeded" valid,
 * until it has called walspeed_batch_write_wait(), even on the way out of an
 * error. Returns false if the kernel refuses; the caller then writes in the
 * ordinary way.
 */
extern bool walspeed_batch_write_start(int fd, const void *src, Size size, uint64 offset,
									   bool *succeeded);

/* Waits for all that were started, and sets their "succeeded". */
extern void walspeed_batch_write_wait(void);

#endif							/* WALSPEED_OS_BATCH_WRITE_H */
