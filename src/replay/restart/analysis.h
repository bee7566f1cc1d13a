/*-------------------------------------------------------------------------
 *
 * analysis.h
 *	  Turns the records that recovery reads into chains.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RESTART_ANALYSIS_H
#define WALSPEED_RESTART_ANALYSIS_H

#include "access/xlogreader.h"
#include "catalog/pg_control.h"

/* For the startup process. */
extern void walspeed_analysis_begin(const ControlFileData *control, XLogRecPtr lsn);
extern void walspeed_analysis_warm(const DecodedXLogRecord **records, int count);
extern void walspeed_analysis_end(void);
extern double walspeed_analysis_seconds_put_off(uint64 wal_left);

/* The seconds for which the analysis has waited for pages to be rebuilt. */
extern double walspeed_analysis_rebuild_seconds(void);

#endif							/* WALSPEED_RESTART_ANALYSIS_H */
