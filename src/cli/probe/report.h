/*-------------------------------------------------------------------------
 *
 * report.h
 *	  The two forms of the probe's report, on standard output.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_PROBE_REPORT_H
#define WALSPEED_PROBE_REPORT_H

#include "walspeed/cli/probe/findings.h"

extern void walspeed_report_text(const char *directory, const WalspeedFindings *findings);
extern void walspeed_report_json(const char *directory, const WalspeedFindings *findings);

/*
 * Returns any bytes as a JSON string, in allocated memory. That is also one
 * harmless line on a terminal, so the text and the messages use it too.
 */
extern char *walspeed_quote(const char *text);

#endif							/* WALSPEED_PROBE_REPORT_H */
