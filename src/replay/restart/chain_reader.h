/*-------------------------------------------------------------------------
 *
 * chain_reader.h
 *	  Reads the records of a chain from pg_wal.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RESTART_CHAIN_READER_H
#define WALSPEED_RESTART_CHAIN_READER_H

#include "access/xlogreader.h"
#include "walspeed/replay/restart/chains.h"

typedef struct WalspeedChainReader
{
	const WalspeedLinks *cell;
	int			index;			/* of the next link in that cell */
	uint32		left;
} WalspeedChainReader;

extern WalspeedChainReader walspeed_chain_read(const WalspeedChain *chain);
extern XLogReaderState *walspeed_chain_next(WalspeedChainReader *chain);
extern void walspeed_chain_reader_close(void);

extern void walspeed_chain_reader_map(void);
extern void walspeed_chain_reader_unmap(void);

#endif							/* WALSPEED_RESTART_CHAIN_READER_H */
