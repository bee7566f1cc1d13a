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

/* Lists all that is to be measured, with no figures yet. */
extern void walspeed_measure_plan(WalspeedFindings *findings);

/*
 * Fills the figures in as they come, the most useful first, and begins nothing
 * after the deadline. "fd" and "path" are of an empty file. Returns false, with
 * errno set, if a write fails.
 */
extern bool walspeed_measure(WalspeedFindings *findings, int fd, const char *path, int64 deadline_ns);

#endif							/* WALSPEED_PROBE_MEASURE_H */
