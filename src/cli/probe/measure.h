/*-------------------------------------------------------------------------
 *
 * measure.h
 *	  Times durable writes to the probe's file.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_PROBE_MEASURE_H
#define WALSPEED_PROBE_MEASURE_H

#include "walspeed/cli/probe/findings.h"

/* Lists the methods. A report can be made from then on, even if nothing is ever measured. */
extern void walspeed_measure_plan(WalspeedFindings *findings);

/*
 * Adds each sample to the findings as it is taken, so that the parent has them
 * even if a write never returns. It begins nothing after the deadline. "fd" and
 * "path" are of an empty file. Returns false, with errno set, if a write fails.
 */
extern bool walspeed_measure(WalspeedFindings *findings, int fd, const char *path, int64 deadline_ns);

#endif							/* WALSPEED_PROBE_MEASURE_H */
