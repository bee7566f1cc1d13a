/*-------------------------------------------------------------------------
 *
 * group_policy.h
 *	  When a group of commits should start its write. Pure arithmetic.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_GROUP_POLICY_H
#define WALSPEED_GROUP_POLICY_H

/* Each 100 bytes of other WAL allow this many bytes of padding. */
#define WALSPEED_PADDING_PERCENT 29

/* What is known of the machine. The latencies start at zero. */
typedef struct WalspeedModel
{
	int			cpus;
	int64		alone_ns;		/* a write that began with none in flight */
	int64		overlapped_ns;	/* one that began beside others */
} WalspeedModel;

/* The clients that commit, as seen by the group that is about to write. */
typedef struct WalspeedCommitters
{
	int			waiting;		/* in that group */
	int			writing;		/* in groups whose writes are in flight */
	int			returning;		/* released lately, and expected back soon */
} WalspeedCommitters;

extern void walspeed_model_observe(WalspeedModel *model, int64 elapsed_ns, bool overlapped);
extern bool walspeed_model_overlap_pays(const WalspeedModel *model);
extern int64 walspeed_group_horizon_ns(const WalspeedModel *model, WalspeedCommitters committers);
extern bool walspeed_client_is_prompt(uint8 *history, int64 away_ns, int64 horizon_ns);
extern bool walspeed_group_is_complete(const WalspeedModel *model, WalspeedCommitters committers);
extern int64 walspeed_group_patience_ns(const WalspeedModel *model, WalspeedCommitters committers,
										int64 since_start_ns, int64 since_news_ns);
extern bool walspeed_group_may_go_early(WalspeedCommitters committers);
extern int64 walspeed_padding_credit(int64 credit, uint64 wal_bytes);
extern int64 walspeed_padding_cost(uint32 padding_bytes);

#endif							/* WALSPEED_GROUP_POLICY_H */
