/*-------------------------------------------------------------------------
 *
 * wal_io.h
 *	  Shows a durable write of WAL in pg_stat_io and as a wait event.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_WAL_IO_H
#define WALSPEED_WAL_IO_H

#include "portability/instr_time.h"
#include "walspeed/os/sync_method.h"

typedef struct WalspeedWalIo
{
	bool		has_fsync;		/* stock would count one */
	bool		all_fsync;		/* the write itself waits for the device */
	instr_time	start;
} WalspeedWalIo;

/*
 * An engine calls all three, in this order: before it writes, between the
 * write and any flush, and once the WAL is durable. They are safe in a critical
 * section, and read the clock only under track_wal_io_timing.
 */
extern WalspeedWalIo walspeed_wal_io_begin(WalspeedMethod method);
extern void walspeed_wal_io_written(WalspeedWalIo *io, uint64 bytes);
extern void walspeed_wal_io_end(const WalspeedWalIo *io);

#endif							/* WALSPEED_WAL_IO_H */
