/*-------------------------------------------------------------------------
 *
 * wal_end.h
 *	  Finds where crash recovery would stop, with no server.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_WAL_END_H
#define WALSPEED_WAL_END_H

#include "catalog/pg_control.h"
#include "walspeed/commit/stale/stale_page.h"

/* Reads pg_wal from the last checkpoint on. */
extern WalspeedWalEnd walspeed_find_wal_end(const ControlFileData *control);

/* Call this after that. Recovery cannot begin without the record. */
extern bool walspeed_checkpoint_is_readable(const ControlFileData *control);

#endif							/* WALSPEED_WAL_END_H */
