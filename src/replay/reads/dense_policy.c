/*-------------------------------------------------------------------------
 *
 * dense_policy.c
 *	  Notices where replay misses so many pages that one large read is cheaper.
 *
 * A group costs a device about as much as several of its pages read singly, so it
 * is read once it has had that many misses. The table forgets by collision. In a
 * database far larger than it, scattered misses are thus never added up.
 *
 *-------------------------------------------------------------------------
 */
#include "c.h"

#include "port/pg_bitutils.h"
#include "walspeed/replay/reads/dense_policy.h"

#define DENSE_MISSES 4

bool
walspeed_density_miss(WalspeedDensity *density, uint32 file, uint32 block)
{
	uint32		key = file + block / WALSPEED_GROUP_BLOCKS;
	uint32		at = key % WALSPEED_DENSE_GROUPS;
	uint32	   *missed = &density->groups[at].missed;

	if (density->groups[at].key != key)
		*missed = 0;
	density->groups[at].key = key;

	/* Only once: if the kernel could not keep the group, it would not again. */
	if (pg_popcount32(*missed) >= DENSE_MISSES)
		return false;
	*missed |= (uint32) 1 << block % WALSPEED_GROUP_BLOCKS;
	return pg_popcount32(*missed) == DENSE_MISSES;
}
