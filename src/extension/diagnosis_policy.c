/*-------------------------------------------------------------------------
 *
 * diagnosis_policy.c
 *	  What follows from a running server's measurements. Pure functions.
 *
 * A finding states only what was measured or is set. In particular it never
 * says how stock would have done, which nobody has measured here. A cause is
 * named only if commits wait longer than the device makes them, and a wait that
 * nothing accounts for is called unexplained.
 *
 * The topics are an interface: alerts match them. docs/monitoring.md lists
 * them.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "walspeed/extension/diagnosis_policy.h"

/* Below this, the rest of even a trivial transaction takes longer. */
#define NEGLIGIBLE_WAIT_SECONDS 50e-6

/* A commit that waits no longer than this many writes has little to gain. */
#define NEAR_LIMIT 1.25

/* Even with one write at a time, a commit waits for two at most. */
#define UNEXPLAINED 2.5

/* With less company than this, commits come one at a time. */
#define LONE_SHARE 0.1

/* The part of all waiting from which each of these is worth a remark. */
#define STALL_SHARE 0.1
#define STANDBY_SHARE (1.0 / 3)
#define READ_SHARE 0.25

static void
remark(WalspeedDiagnosis *diagnosis, const char *topic, const char *finding, const char *advice)
{
	Assert(diagnosis->count < WALSPEED_MAX_REMARKS);
	diagnosis->remarks[diagnosis->count++] = (WalspeedRemark)
	{
		topic, finding, advice
	};
}

static double
mean(WalspeedTally tally)
{
	return tally.seconds / tally.count;
}

/* Gives two or three digits, in the unit that suits the time. */
static char *
duration(double seconds)
{
	static const struct
	{
		const char *name;
		double		seconds;
		double		from;
	}			units[] = {
		{"days", 86400, 2}, {"h", 3600, 2}, {"min", 60, 2}, {"s", 1, 1}, {"ms", 1e-3, 1}, {"us", 1e-6, 0}
	};
	int			i = 0;
	double		amount;

	while (i < lengthof(units) - 1 && seconds < units[i].from * units[i].seconds)
		i++;
	amount = seconds / units[i].seconds;
	return psprintf("%.*f %s", amount < 9.95 ? 1 : 0, amount, units[i].name);
}

static char *
several(uint64 count, const char *noun)
{
	return psprintf("%" PRIu64 " %s%s", count, noun, count == 1 ? "" : "s");
}

/* The counters are not read at one instant, so a part may exceed its whole. */
static double
percent(double part, double whole)
{
	return Min(100, 100 * part / whole);
}

static void
judge_durability(WalspeedDiagnosis *diagnosis, const WalspeedSetup *setup)
{
	if (setup->fsync_off)
		remark(diagnosis, "durability", "fsync is off, so a crash of the machine can lose commits and corrupt the cluster.",
			   "Turn fsync on, unless the data is disposable.");
	if (setup->emulated)
		remark(diagnosis, "durability", "Commits go to ordinary memory, so a crash of the machine loses them.",
			   "Turn walspeed.pmem_emulation off and keep WAL on real storage, unless the data is disposable.");
}

static void
describe_engine(WalspeedDiagnosis *diagnosis, const WalspeedSetup *setup)
{
	if (setup->method == NULL)
		remark(diagnosis, "engine", psprintf("PostgreSQL's own code writes WAL (%s).", setup->engine_reason),
			   setup->declined ? "Remove the cause that the log gives, and restart." :
			   "To compare, remove walspeed.engine, restart, and read the commit wait under the same load.");
	else
		remark(diagnosis, "engine",
			   psprintf("The %s engine (%s) writes WAL with %s.", setup->engine, setup->engine_reason, setup->method), NULL);
}

/*
 * The time of a write is known in two ways. The average covers the same period
 * as the waits, but takes in large writes. The typical time leaves those out,
 * but is of this moment only. Each judgement takes the one that makes it the
 * harder to reach.
 */
static double
average_write(const WalspeedCommitFacts *facts)
{
	return facts->timed_writes.count >= WALSPEED_ENOUGH_WRITES ? mean(facts->timed_writes) : 0;
}

/* About the least that a commit can wait, or 0 if that is unknown. */
static double
device_limit(const WalspeedCommitFacts *facts)
{
	double		average = average_write(facts);

	return facts->write_seconds > 0 ? Min(facts->write_seconds, average) : average;
}

static void
describe_lack(WalspeedDiagnosis *diagnosis, const WalspeedSetup *setup, const WalspeedCommitFacts *facts)
{
	remark(diagnosis, "commit wait",
		   psprintf("There is too little to judge: the server has timed %s in the last %s.%s",
					several(facts->waits.count, "commit"), duration(facts->seconds),
					setup->asynchronous ? " With synchronous_commit = off, commits do not wait for WAL." : ""),
		   setup->asynchronous ? NULL : "Look again once the server has run its usual load.");
}

static void
describe_wait(WalspeedDiagnosis *diagnosis, const WalspeedCommitFacts *facts)
{
	double		wait = mean(facts->waits);
	double		limit = device_limit(facts);
	const char *advice = NULL;
	char	   *finding = psprintf("In the last %s, %s waited %s for WAL on average.", duration(facts->seconds),
								   several(facts->waits.count, "timed commit"), duration(wait));

	if (limit > 0)
		finding = psprintf("%s One durable write takes the device %s.", finding, duration(limit));
	if (average_write(facts) > NEAR_LIMIT * limit)
		finding = psprintf("%s Large or slow writes raised the average to %s.", finding, duration(average_write(facts)));
	if (wait < NEGLIGIBLE_WAIT_SECONDS)
		advice = "Commits hardly wait for this server's WAL, so look for speed elsewhere.";
	else if (wait <= NEAR_LIMIT * limit)
		advice = "That is near the device's limit, so only faster storage for WAL would shorten the wait much.";
	remark(diagnosis, "commit wait", finding, advice);
}

static void
describe_writes(WalspeedDiagnosis *diagnosis, const WalspeedCommitFacts *facts)
{
	char	   *finding;

	if (facts->writes < WALSPEED_ENOUGH_WRITES)
		return;
	finding = psprintf("The engine made %s for %s.", several(facts->writes, "durable write"),
					   several(facts->commits, "commit"));
	if (percent(facts->overlapped, facts->writes) >= 1)
		finding = psprintf("%s %.0f%% of the writes began while another was in flight, which stock's never do.",
						   finding, percent(facts->overlapped, facts->writes));
	remark(diagnosis, "writes", finding,
		   "To measure the gain, restart with walspeed.engine = stock, and read the commit wait under the same load.");
}

/* Only a sample of the commits on persistent memory is timed, and misses their company. */
static bool
judge_company(WalspeedDiagnosis *diagnosis, const WalspeedSetup *setup, const WalspeedCommitFacts *facts)
{
	if (setup->in_memory || facts->concurrent >= LONE_SHARE * facts->waits.count)
		return false;
	remark(diagnosis, "lone client",
		   psprintf("%.0f%% of the commits waited alone. No engine can share or overlap the writes of such commits.",
					100 - percent(facts->concurrent, facts->waits.count)),
		   "If you need more throughput, commit from several connections at once, or do more in each transaction.");
	return true;
}

static void
judge_cap(WalspeedDiagnosis *diagnosis, const WalspeedCommitFacts *facts)
{
	if (facts->capped)
		remark(diagnosis, "cap", "Writes took longer beside others than alone, as on a volume that is at a cap or serves one write at a time.",
			   "Compare the volume's IOPS and throughput with what you have provisioned. Raise them, or give WAL a volume of its own.");
}

static void
judge_stalls(WalspeedDiagnosis *diagnosis, const WalspeedSetup *setup, const WalspeedCommitFacts *facts,
			 double all_waits)
{
	bool		ring = facts->ring_stalls * 2 > facts->stalls.count;

	if (facts->stalls.seconds <= STALL_SHARE * all_waits)
		return;
	remark(diagnosis, "stalls",
		   psprintf("WAL had to wait %s, %s in all, for work in the background: mostly for %s.",
					several(facts->stalls.count, "time"), duration(facts->stalls.seconds),
					ring ? "room in the ring" : "a segment to be made ready"),
		   ring ? "Raise walspeed.ring_size to absorb bursts. If the load is steady, pg_wal needs a faster volume." :
		   setup->preallocation_off ? "Remove walspeed.preallocate = 0, so that segments are created in advance." :
		   "Check the free space for pg_wal, and last_error in pg_stat_walspeed. Raising min_wal_size keeps more segments.");
}

static void
judge_settings(WalspeedDiagnosis *diagnosis, const WalspeedSetup *setup)
{
	if (setup->fixed_method)
		remark(diagnosis, "setting", "wal_sync_method is set, so the engine does not choose how to write.",
			   "Remove wal_sync_method from the configuration, reload, and compare the commit wait.");
	if (setup->fixed_delay)
		remark(diagnosis, "setting", "commit_delay is set, so the engine does not choose how long commits wait to share a write.",
			   "Remove commit_delay from the configuration, reload, and compare the commit wait.");
	if (setup->fixed_padding)
		remark(diagnosis, "setting", "walspeed.padding is off, so small commits cannot overlap their writes.",
			   "If up to 30% more WAL is acceptable, turn it on, reload, and compare the commit wait.");
}

static void
judge_local_waits(WalspeedDiagnosis *diagnosis, const WalspeedSetup *setup, const WalspeedCommitFacts *facts,
				  double all_waits)
{
	double		limit = device_limit(facts);
	double		longer = Max(average_write(facts), facts->write_seconds);
	double		wait = mean(facts->waits);
	bool		lone = judge_company(diagnosis, setup, facts);
	int			before = diagnosis->count;

	judge_cap(diagnosis, facts);
	judge_stalls(diagnosis, setup, facts, all_waits);
	if (limit == 0 || wait <= NEAR_LIMIT * limit)
		return;
	if (!lone)
		judge_settings(diagnosis, setup);
	if (diagnosis->count == before && wait > UNEXPLAINED * longer)
		remark(diagnosis, "unexplained",
			   psprintf("Commits wait as long as %.1f writes take, and nothing that walspeed measures says why.", wait / longer),
			   "Check whether the processors are saturated, and whether bulk loads or other users keep the WAL device busy.");
}

/* A wait that has not ended is in no tally, so a lost standby needs its own look. */
static void
judge_standby(WalspeedDiagnosis *diagnosis, const WalspeedCommitFacts *facts, double all_waits)
{
	double		share = facts->standby_waits.seconds / (facts->standby_waits.seconds + all_waits);

	if (facts->standbys_missing > 0 && facts->waiting_for_standby > 0)
		remark(diagnosis, "standby",
			   psprintf("Commits are blocked in %s, for want of %s.", several(facts->waiting_for_standby, "session"),
						several(facts->standbys_missing, "synchronous standby server")),
			   "Bring the standbys back, or change synchronous_standby_names and reload.");
	else if (facts->standby_waits.count >= WALSPEED_ENOUGH_COMMITS && share >= STANDBY_SHARE)
		remark(diagnosis, "standby",
			   psprintf("%s also waited %s on average for a synchronous standby, which is %.0f%% of all the waiting.",
						several(facts->standby_waits.count, "commit"), duration(mean(facts->standby_waits)), 100 * share),
			   "In pg_stat_replication, write_lag is mostly the network, flush_lag adds the standby's disk, and replay_lag adds its redo, which only remote_apply waits for. Work on the largest step.");
}

WalspeedDiagnosis
walspeed_diagnose_primary(const WalspeedSetup *setup, const WalspeedCommitFacts *facts)
{
	WalspeedDiagnosis diagnosis = {0};
	double		all_waits = 0;

	/* The timed commits may be a sample. */
	if (facts->waits.count > 0)
		all_waits = mean(facts->waits) * Max(facts->commits, facts->waits.count);

	judge_durability(&diagnosis, setup);
	describe_engine(&diagnosis, setup);
	if (facts->waits.count < WALSPEED_ENOUGH_COMMITS)
		describe_lack(&diagnosis, setup, facts);
	else
	{
		describe_wait(&diagnosis, facts);
		describe_writes(&diagnosis, facts);
		if (mean(facts->waits) >= NEGLIGIBLE_WAIT_SECONDS)
			judge_local_waits(&diagnosis, setup, facts, all_waits);
	}
	judge_standby(&diagnosis, facts, all_waits);
	return diagnosis;
}

static void
judge_reads(WalspeedDiagnosis *diagnosis, const WalspeedReplayFacts *facts)
{
	if (facts->stalls.count < WALSPEED_ENOUGH_COMMITS || facts->stalls.seconds < READ_SHARE * facts->seconds)
		return;
	if (facts->reads_off)
		remark(diagnosis, "setting", "Reading ahead of redo is turned off.",
			   "Remove recovery_prefetch and maintenance_io_concurrency from the configuration, and reload.");
	else if (facts->at_set_depth)
		remark(diagnosis, "setting", "Replay has as many reads ahead as maintenance_io_concurrency allows.",
			   "Remove maintenance_io_concurrency from the configuration, and reload.");
	else
		remark(diagnosis, "reads", "Redo spends much of its time waiting for pages, although no setting holds reading ahead back.",
			   "If the standby lags, give it more memory, or a faster volume for its data.");
}

WalspeedDiagnosis
walspeed_diagnose_standby(const WalspeedSetup *setup, const WalspeedReplayFacts *facts)
{
	WalspeedDiagnosis diagnosis = {0};

	judge_durability(&diagnosis, setup);
	remark(&diagnosis, "engine",
		   psprintf("The server is in recovery, so it has no commits to time. Afterwards the %s engine (%s) will write WAL.",
					setup->engine, setup->engine_reason), NULL);
	if (!facts->enabled)
		remark(&diagnosis, "replay", "PostgreSQL's own code replays WAL, because walspeed.replay is off. Nothing is measured.",
			   "If the standby lags, remove walspeed.replay and restart.");
	else
	{
		remark(&diagnosis, "replay",
			   psprintf("In the last %s, redo has applied %.1f MB of WAL, and has spent %.0f%% of the time waiting for pages to be read.",
						duration(facts->seconds), facts->bytes / (1024.0 * 1024),
						facts->seconds > 0 ? percent(facts->stalls.seconds, facts->seconds) : 0), NULL);
		judge_reads(&diagnosis, facts);
	}
	return diagnosis;
}
