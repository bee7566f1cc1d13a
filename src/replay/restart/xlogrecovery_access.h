/*-------------------------------------------------------------------------
 *
 * xlogrecovery_access.h
 *	  What a rebuild may do with the functions that are private to xlogrecovery.c.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RESTART_XLOGRECOVERY_ACCESS_H
#define WALSPEED_RESTART_XLOGRECOVERY_ACCESS_H

#include "access/xlogreader.h"

/* Adds recovery's usual description of the record to an error's context. */
extern void walspeed_describe_redo(XLogReaderState *reader);

/* Does what wal_consistency_checking asks for, after the record's redo. */
extern void walspeed_check_redo(XLogReaderState *reader);

#endif							/* WALSPEED_RESTART_XLOGRECOVERY_ACCESS_H */
