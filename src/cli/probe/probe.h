/*-------------------------------------------------------------------------
 *
 * probe.h
 *	  The command that measures storage and advises on it.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_PROBE_H
#define WALSPEED_PROBE_H

/* Prints the report, or says why there is none and exits with status 1. */
extern void walspeed_probe(const char *directory, bool json);

#endif							/* WALSPEED_PROBE_H */
