/*-------------------------------------------------------------------------
 *
 * freelist_access.c
 *	  Runs the clock for the cleaner.
 *
 * This file is included at the end of freelist.c, not compiled on its own.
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
 * Advances the hand, for at most one turn, until it has passed "wanted" unused
 * pages. Returns how many it found.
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
				victims[found++] = (WalspeedPage)
			{
				desc->tag, BufferDescriptorGetBuffer(desc)
			};
		}
		UnlockBufHdr(desc, state);
	}
	return found;
}
