/*-------------------------------------------------------------------------
 *
 * forecast.h
 *	  How long an immediate checkpoint would take.
 *
 * Any process that is attached to shared buffers may call these about once a
 * second, if it holds no lock of the buffer pool. They write nothing, and the
 * results are estimates that nothing but a report may depend on.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_FORECAST_H
#define WALSPEED_REPLAY_FORECAST_H

/* The pages that are dirty in shared buffers or in the kernel's cache. */
extern double walspeed_unwritten_pages(void);

/*
 * The seconds that the checkpoint would take if that many more pages were
 * dirtied first. A process's first call goes by the device's whole past, and
 * each later one mostly by what it has done since the call before.
 */
extern double walspeed_checkpoint_seconds(uint64 more_pages);

/* The time for the rest of one that has chosen its redo point. */
extern double walspeed_running_checkpoint_seconds(void);

#endif							/* WALSPEED_REPLAY_FORECAST_H */
