/*-------------------------------------------------------------------------
 *
 * dense_policy.h
 *	  Notices where replay misses so many pages that one large read is cheaper.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_DENSE_POLICY_H
#define WALSPEED_REPLAY_DENSE_POLICY_H

/* A group is an aligned run of blocks: 256 kB. */
#define WALSPEED_GROUP_BLOCKS 32

#define WALSPEED_DENSE_GROUPS 16384

/* Starts as all zeros. */
typedef struct WalspeedDensity
{
	struct
	{
		uint32		key;
		uint32		missed;		/* a bit for each block */
	}			groups[WALSPEED_DENSE_GROUPS];
} WalspeedDensity;

/*
 * reads.c calls this for a page that it is about to hint. "file" is a hash of
 * the fork. Returns whether to hint the block's whole group instead.
 */
extern bool walspeed_density_miss(WalspeedDensity *density, uint32 file, uint32 block);

#endif							/* WALSPEED_REPLAY_DENSE_POLICY_H */
