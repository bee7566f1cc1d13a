/*-------------------------------------------------------------------------
 *
 * tuner.h
 *	  The plan by which an engine writes to a block device.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_TUNER_H
#define WALSPEED_TUNER_H

#include "walspeed/commit/tuning/tuning_policy.h"
#include "walspeed/core/shmem.h"

/* An engine that is tuned lists this among its own shared memory. */
extern const WalspeedShmem walspeed_tuner_shmem;

/*
 * For that engine's examine callback. "initial" is the plan to start from, and
 * "archiving" says that the archiver reads the files which the engine writes.
 */
extern void walspeed_tuner_configure(WalspeedPlan initial, bool archiving);

/* The rest is safe in a critical section. */

/*
 * The plan for the next write. Two processes may hold different ones at any
 * moment, and the caller must let the operator's settings override it.
 */
extern WalspeedPlan walspeed_tuner_plan(void);

/* The same without the trial in progress, for showing to an operator. */
extern WalspeedPlan walspeed_tuner_settled_plan(void);

/* What a write takes at present, or 0 until that is known. */
extern int64 walspeed_tuner_latency_ns(void);

/*
 * Reports a durable write. "mattered" has the choices that could have changed
 * it and that the operator has left open. Only those are put to trial.
 */
extern void walspeed_tuner_observe(int64 began_ns, int64 ended_ns, uint32 wal_bytes, WalspeedPlan mattered);

/* Copies all that the policy knows. */
extern void walspeed_tuner_read(WalspeedTuning *tuning);

#endif							/* WALSPEED_TUNER_H */
