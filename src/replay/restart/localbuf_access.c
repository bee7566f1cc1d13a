/*-------------------------------------------------------------------------
 *
 * localbuf_access.c
 *	  Lets private pages stand in for a session's local buffers.
 *
 * This file is included at the end of localbuf.c, not compiled on its own.
 *
 *-------------------------------------------------------------------------
 */
#include "walspeed/replay/restart/localbuf_access.h"

void
walspeed_swap_local_pool(WalspeedLocalPool *pool)
{
	WalspeedLocalPool in_use = {NLocBuffer, NLocalPinnedBuffers, LocalBufferDescriptors, LocalBufferBlockPointers, LocalRefCount};

	NLocBuffer = pool->count;
	NLocalPinnedBuffers = pool->pinned;
	LocalBufferDescriptors = pool->descriptors;
	LocalBufferBlockPointers = pool->blocks;
	LocalRefCount = pool->pins;
	*pool = in_use;
}
