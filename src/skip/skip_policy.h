/*-------------------------------------------------------------------------
 *
 * skip_policy.h
 *	  What logging and syncing new relations cost, and which to do. Pure arithmetic.
 *
 * Nothing here locks or allocates. skip.c passes a private copy of the model.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_SKIP_POLICY_H
#define WALSPEED_SKIP_POLICY_H

/* Class n has relations of 2^n blocks or more, and the last one is always synced. */
#define WALSPEED_SIZE_CLASSES 32

/* A trial of a small load logs up to this many blocks. Every trial syncs about this many files. */
#define WALSPEED_TRIAL_BLOCKS 512
#define WALSPEED_TRIAL_FILES 16

/* Some relations, taken together. */
typedef struct WalspeedBulk
{
	uint64		files;			/* forks that exist */
	uint64		blocks;
	uint64		buffered;		/* of those blocks, the ones in shared buffers */
} WalspeedBulk;

/* What a transaction has to make durable, and in what circumstances. */
typedef struct WalspeedSkipWork
{
	WalspeedBulk truncated;		/* must be synced */
	WalspeedBulk by_size[WALSPEED_SIZE_CLASSES];

	/*
	 * No threshold above stock's is chosen that would log more than wal_limit
	 * blocks in all.
	 */
	uint64		stock_threshold;
	uint64		wal_limit;

	double		bystanders;		/* other commits in progress, on average */
} WalspeedSkipWork;

typedef enum WalspeedBranch
{
	WALSPEED_BRANCH_LOG,
	WALSPEED_BRANCH_SYNC,
	WALSPEED_NUM_BRANCHES,
} WalspeedBranch;

/* The parts of a commit that are timed. */
typedef enum WalspeedSkipPhase
{
	WALSPEED_PHASE_WRITE,		/* finding dirty buffers and writing them */
	WALSPEED_PHASE_WRITEBACK,	/* starting write-back, and the first fsync */
	WALSPEED_PHASE_SYNC,		/* the other fsyncs */
	WALSPEED_PHASE_LOG,			/* logging pages, and the commit's flush */
	WALSPEED_NUM_PHASES,
} WalspeedSkipPhase;

/* What a commit did, and what that took. */
typedef struct WalspeedOutcome
{
	WalspeedBulk done[WALSPEED_NUM_BRANCHES];
	double		step_us[WALSPEED_NUM_PHASES];
	double		bystanders;
	double		delay_us[WALSPEED_NUM_BRANCHES];	/* added to other commits */
} WalspeedOutcome;

/* A step's time is the sum of its terms, each a price times a quantity. */
typedef enum WalspeedTerm
{
	WALSPEED_TERM_WRITE_PAGE,
	WALSPEED_TERM_WRITEBACK_ONCE,
	WALSPEED_TERM_WRITEBACK_FILE,
	WALSPEED_TERM_WRITEBACK_PAGE,
	WALSPEED_TERM_SYNC_FILE,
	WALSPEED_TERM_LOG_ONCE,
	WALSPEED_TERM_LOG_PAGE,
	WALSPEED_TERM_LOG_READ,		/* of a page that is not in a buffer */
	WALSPEED_NUM_TERMS,
} WalspeedTerm;

typedef struct WalspeedCostModel
{
	double		price_us[WALSPEED_NUM_TERMS];
	double		doubt[WALSPEED_NUM_TERMS];	/* variance of the price's
											 * logarithm */
	uint8		support[WALSPEED_NUM_TERMS];	/* timings for the price, less
												 * those against */

	/* While a branch is at work, other commits take 1 + this times as long. */
	double		drag[WALSPEED_NUM_BRANCHES];
	double		recent_drag[WALSPEED_NUM_BRANCHES][2];	/* as measured */

	WalspeedBulk tried;			/* the largest samples of trials so far */
	double		credit;			/* routine trials that are paid for */
	double		reserve;		/* trials left for prices in question */
	uint64		age;			/* loads since prices were last replaced */
	uint64		review_age;		/* the age at which they come into question */
} WalspeedCostModel;

/* Starts with guesses for an ordinary SSD. */
extern void walspeed_skip_model_init(WalspeedCostModel *model);

extern void walspeed_bulk_add(WalspeedBulk *sum, const WalspeedBulk *bulk);

/* Adds one relation to its size class, or to the truncated ones. */
extern void walspeed_load_add(WalspeedSkipWork *load, const WalspeedBulk *relation, bool truncated);

/* Relations of fewer blocks than the result are to be logged, unless truncated. */
extern uint64 walspeed_skip_threshold(const WalspeedCostModel *model, const WalspeedSkipWork *load);

/* The fewest blocks at which one file, all in buffers, is synced if added to this load. */
extern uint64 walspeed_skip_break_even(const WalspeedCostModel *model, const WalspeedSkipWork *empty);

/* The most that a trial of this load may log. */
extern uint64 walspeed_skip_trial_blocks(const WalspeedSkipWork *load);

/*
 * Should this commit also try a sample of the other branch? Each load must ask
 * once. Whatever the answer, it changes the model's account of trials, which the
 * caller must store at once, or other commits would spend the same credit.
 */
extern bool walspeed_skip_claim_trial(WalspeedCostModel *model, const WalspeedSkipWork *load,
									  uint64 threshold);

/* The microseconds that one phase would take for these relations. */
extern double walspeed_skip_predict(const WalspeedCostModel *model, WalspeedSkipPhase step,
									const WalspeedBulk *bulk);

/* Corrects the model by a commit's timings. A phase with no time is passed over. */
extern void walspeed_skip_learn(WalspeedCostModel *model, const WalspeedOutcome *outcome);

#endif							/* WALSPEED_SKIP_POLICY_H */
