/*-------------------------------------------------------------------------
 *
 * localbuf_access.h
 *	  Lets private pages stand in for a session's local buffers.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RESTART_LOCALBUF_ACCESS_H
#define WALSPEED_RESTART_LOCALBUF_ACCESS_H

#include "storage/buf_internals.h"

/* All that the buffer manager knows of the local buffers while they are pinned. */
typedef struct WalspeedLocalPool
{
	int			count;
	int			pinned;
	BufferDesc *descriptors;
	Block	   *blocks;
	int32	   *pins;
} WalspeedLocalPool;

/* Exchanges that pool with the one in use. A second call changes back. */
extern void walspeed_swap_local_pool(WalspeedLocalPool *pool);

#endif							/* WALSPEED_RESTART_LOCALBUF_ACCESS_H */
