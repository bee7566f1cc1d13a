/*-------------------------------------------------------------------------
 *
 * diagnosis_policy.h
 *	  What follows from a running server's measurements. Pure functions.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_DIAGNOSIS_POLICY_H
#define WALSPEED_DIAGNOSIS_POLICY_H

/* An average of fewer waits, or of fewer writes, is not judged. */
#define WALSPEED_ENOUGH_COMMITS 100
#define WALSPEED_ENOUGH_WRITES 10

/* So many events, which took this long in all. */
typedef struct WalspeedTally
{
	uint64		count;
	double		seconds;
} WalspeedTally;

/* What is in force. The settings are those of the session that asks. */
typedef struct WalspeedSetup
{
	const char *engine;
	const char *engine_reason;
	const char *method;			/* NULL if PostgreSQL's own code writes WAL */
	bool		declined;		/* the chosen engine could not take over */
	bool		in_memory;		/* commits go to persistent memory */
	bool		emulated;
	bool		fsync_off;
	bool		asynchronous;	/* synchronous_commit is off */
	bool		preallocation_off;

	/* The engine would choose these, were it not for a setting. */
	bool		fixed_method;
	bool		fixed_padding;
	bool		fixed_delay;
} WalspeedSetup;

/* What a primary has measured in the last so many seconds. */
typedef struct WalspeedCommitFacts
{
	double		seconds;
	uint64		commits;		/* that an engine served */
	WalspeedTally waits;		/* of the timed commits */
	uint64		concurrent;		/* those of them that waited beside another */
	uint64		writes;
	uint64		overlapped;
	WalspeedTally timed_writes;
	WalspeedTally stalls;
	uint64		ring_stalls;
	WalspeedTally standby_waits;

	/* These are of the present moment. */
	double		write_seconds;	/* of a typical write, or 0 if unknown */
	bool		capped;
	int			waiting_for_standby;
	int			standbys_missing;
} WalspeedCommitFacts;

/* The same for a standby. */
typedef struct WalspeedReplayFacts
{
	bool		enabled;
	double		seconds;
	uint64		bytes;
	WalspeedTally stalls;
	bool		reads_off;		/* a setting forbids reading ahead */
	bool		at_set_depth;	/* maintenance_io_concurrency limits it now */
} WalspeedReplayFacts;

/* A row of pg_walspeed_advice. */
typedef struct WalspeedRemark
{
	const char *topic;
	const char *finding;
	const char *advice;			/* NULL if there is nothing to do */
} WalspeedRemark;

#define WALSPEED_MAX_REMARKS 16

typedef struct WalspeedDiagnosis
{
	int			count;
	WalspeedRemark remarks[WALSPEED_MAX_REMARKS];
} WalspeedDiagnosis;

/* The texts are constant or palloc'd. */
extern WalspeedDiagnosis walspeed_diagnose_primary(const WalspeedSetup *setup, const WalspeedCommitFacts *facts);
extern WalspeedDiagnosis walspeed_diagnose_standby(const WalspeedSetup *setup, const WalspeedReplayFacts *facts);

#endif							/* WALSPEED_DIAGNOSIS_POLICY_H */
