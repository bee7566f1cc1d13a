/*-------------------------------------------------------------------------
 *
 * erase.h
 *	  Erases what lies past the end of WAL.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_ERASE_H
#define WALSPEED_ERASE_H

#include "walspeed/commit/stale/stale_page.h"

/*
 * Durably zeroes WAL from its end to the page boundary "upto", and adds the bytes
 * that it wrote to "erased". Returns NULL, or a message that says what failed.
 * It can be cut short and run again.
 */
extern char *walspeed_erase(const WalspeedWalEnd *wal, XLogRecPtr upto, uint64 *erased);

#endif							/* WALSPEED_ERASE_H */
