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

/* What is known of the machine and its clients. The times start at zero. */
typedef struct WalspeedModel
{
	int			cpus;
	int64		write_ns;
	int64		first_return_ns;	/* from a release until a client is back */
	int64		next_return_ns; /* from then until another is */
} WalspeedModel;

/* The clients that commit, as seen by the group that is about to write. */
typedef struct WalspeedCommitters
{
	int			waiting;		/* in that group */
	int			writing;		/* in groups whose writes are in flight */
	int			returning;		/* released lately, and expected back soon */
	int			replicating;	/* expected later, once a standby has their
								 * WAL */
	int64		standby_ns;		/* how long that takes for this group */
} WalspeedCommitters;

extern void walspeed_model_observe_return(WalspeedModel *model, int64 since_release_ns, int64 since_return_ns);
extern int64 walspeed_group_horizon_ns(const WalspeedModel *model, WalspeedCommitters committers);
extern bool walspeed_client_is_prompt(uint8 *history, int64 away_ns, int64 horizon_ns);
extern int64 walspeed_client_standby_ns(int64 usual_ns, int64 last_ns);
extern bool walspeed_group_is_due(const WalspeedModel *model, int64 release_in_ns);
extern bool walspeed_group_is_complete(const WalspeedModel *model, WalspeedCommitters committers);
extern int64 walspeed_group_patience_ns(const WalspeedModel *model, WalspeedCommitters committers,
										int64 since_start_ns, int64 since_news_ns);
extern bool walspeed_group_may_go_early(WalspeedCommitters committers);
extern bool walspeed_group_is_paced(WalspeedCommitters committers);
extern int64 walspeed_group_pace(const WalspeedModel *model, int64 next_write_ns, int64 now_ns);
extern int64 walspeed_padding_credit(int64 credit, uint64 wal_bytes);
extern int64 walspeed_padding_cost(uint32 padding_bytes);

#endif							/* WALSPEED_GROUP_POLICY_H */
