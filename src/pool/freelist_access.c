/*-------------------------------------------------------------------------
 *
 * freelist_access.c
 *	  Runs the clock for the cleaner.
 *
 * This file is included at the end of freelist.c, not compiled on its own.
 * pool.h describes its functions.
 *
 *-------------------------------------------------------------------------
 */
#include "walspeed/pool/pool.h"

int
walspeed_pool_free_count(void)
{
	return INT_ACCESS_ONCE(StrategyControl->numFreeBuffers);
}

/*
 * This moves the same hand as StrategyGetBuffer(), so that pages age at one rate
 * whoever evicts them. A buffer with no valid page is left to that function.
 */
int
walspeed_pool_sweep(WalspeedPage *victims, int wanted)
{
	int			found = 0;

	for (int ticks = 0; found < wanted && ticks < NBuffers; ticks++)
	{
		BufferDesc *desc = GetBufferDescriptor(ClockSweepTick());
		uint32		state = LockBufHdr(desc);

		if (BUF_STATE_GET_REFCOUNT(state) == 0)
		{
			if (BUF_STATE_GET_USAGECOUNT(state) > 0)
				state -= BUF_USAGECOUNT_ONE;
			else if (state & BM_VALID)
			{
				victims[found].tag = desc->tag;
				victims[found++].buffer = BufferDescriptorGetBuffer(desc);
			}
		}
		UnlockBufHdr(desc, state);
	}
	return found;
}
