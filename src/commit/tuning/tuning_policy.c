/*-------------------------------------------------------------------------
 *
 * tuning_policy.c
 *	  How to write WAL, judged from the writes so far. Pure arithmetic.
 *
 * Whether more writes, a wait or direct I/O makes commits faster depends on
 * the device, its other users, the processors and the clients. All of those
 * change, so we do not predict it: we try both ways on the server's own load.
 *
 * Writes are taken in short windows. A trial of one choice runs pairs of
 * windows, one with it and one without, and each pair casts a vote. The first
 * side to lead by four votes wins. So a stall, however long, spoils one vote.
 *
 * Three things keep the plan from swinging. The side in force gets a head
 * start in each vote. A trial without a winner turns nothing on. And each trial
 * doubles the time to the next, which a change of load can shorten only to an
 * eighth.
 *
 * A capped volume saves up allowance while a trial has overlap off, so a trial
 * alone can miss the cap. It shows afterwards, as writes that stay slow.
 *
 * A wrong answer costs time, and never durability: an engine must be safe
 * under any sequence of plans.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "walspeed/commit/tuning/tuning_policy.h"
#include "walspeed/os/clock.h"

/* A window is at least this long, in writes and in time. */
#define WINDOW_WRITES 16
#define WINDOW_NS (20 * NS_PER_MS)

/* After a change of plan, this many writes still show the old one's effects. */
#define SETTLING_WRITES 4

#define WINNING_LEAD 4
#define MAX_PAIRS 32

#define FIRST_INTERVAL_NS (4 * NS_PER_S)
#define LAST_INTERVAL_NS (128 * NS_PER_S)
#define MIN_INTERVAL_NS (NS_PER_S / 2)

/* What a vote requires, in percent. The side in force is HEAD_START better off. */
#define HEAD_START 1
#define MORE_COMMITS 2
#define FAR_MORE_COMMITS 20
#define FEWER_COMMITS 2
#define LESS_WAIT 8
#define FASTER_WRITES 5
#define SLOWER_WRITES 10
#define SLOWER_ON_BUSY_VOLUME 3

/* The load has changed when its figures stay away for this many windows. */
#define MOVED_WINDOWS 4
#define MOVED_LATENCY 15

/* A trial disturbs a capped volume, so its usual latency is taken this many windows later. */
#define USUAL_WINDOWS 8

/* Overlap is under suspicion when writes stay this much slower than they were without it. */
#define SLOW_WINDOWS 8
#define SLOW_LATENCY 20

/* A decision on overlap lapses when commits have not met for this many. */
#define MOOT_WINDOWS 32

/* Where writes average this, their time goes to the transfer. */
#define BULK_BYTES (96 * 1024)
#define BULK_WINDOWS 4

/* Readers that take over a quarter of WAL from the files, by this much, count for that long. */
#define READ_BACK_BYTES (1024 * 1024)
#define READ_BACK_NS (60 * NS_PER_S)

/* The best latency on record doubles in about this time, unless it is seen again. */
#define BEST_LATENCY_LIFE_NS (600 * NS_PER_S)

typedef enum Outcome
{
	UNDECIDED,
	PAYS,
	DOES_NOT_PAY,
	QUEUES,
} Outcome;

/* Is "a" more than "b" by that percentage? */
static bool
exceeds(int64 a, int64 b, int percent)
{
	return (double) a * 100 > (double) b * (100 + percent);
}

static bool
differ(int64 a, int64 b, int percent)
{
	return exceeds(a, b, percent) || exceeds(b, a, percent);
}

/* One wild figure moves the average by a quarter at most. */
static int64
smooth(int64 average, int64 figure)
{
	return average == 0 ? figure : average + (Min(figure, 2 * average + 4) - average) / 4;
}

static void
smooth_figures(WalspeedFigures *average, WalspeedFigures figures)
{
	average->rate = smooth(average->rate, figures.rate);
	average->wait_ns = smooth(average->wait_ns, figures.wait_ns);
	average->latency_ns = smooth(average->latency_ns, figures.latency_ns);
}

/* ---- From decisions to a plan ---- */

/* The plan if the choices in "reversed" had gone the other way. */
static WalspeedPlan
plan_with(const WalspeedTuning *tuning, WalspeedPlan reversed)
{
	WalspeedPlan plan = reversed;

	for (int choice = 0; choice < WALSPEED_NUM_CHOICES; choice++)
		plan ^= tuning->decisions[choice].on << choice;

	if (tuning->bulk_windows > 0)
		plan = (plan & ~WALSPEED_PLAN_OVERLAP) | WALSPEED_PLAN_BULK;
	else if (!(plan & WALSPEED_PLAN_OVERLAP) && tuning->decisions[WALSPEED_CHOICE_OVERLAP].queued)
		plan |= WALSPEED_PLAN_ONE_WRITE;

	/*
	 * Only direct writes overlap. They also make the device deliver again
	 * whatever is read from the files, and nothing else is worth that.
	 */
	if (plan & WALSPEED_PLAN_OVERLAP)
		plan |= WALSPEED_PLAN_DIRECT;
	else if (tuning->files_are_read)
		plan &= ~WALSPEED_PLAN_DIRECT;
	return plan & WALSPEED_PLAN_DIRECT ? plan : plan & ~WALSPEED_PLAN_DSYNC;
}

/* The sides go in the order ABBA, so that a steady drift favours neither. */
static bool
trying_other_side(const WalspeedChoiceTrial *trial)
{
	return trial->running && (trial->windows + 1) % 4 >= 2;
}

static void
update_plans(WalspeedTuning *tuning)
{
	WalspeedPlan settled = plan_with(tuning, 0);

	tuning->changes += settled != tuning->settled;
	tuning->settled = settled;
	tuning->plan = trying_other_side(&tuning->trial) ? plan_with(tuning, 1 << tuning->trial.choice) : settled;
}

/* ---- Trials ---- */

static void
vote(int *tally, bool yes)
{
	*tally += yes ? 1 : -1;
}

/* Does the rate differ by more than random arrivals would make it, with that many in a window? */
static bool
rates_differ(WalspeedFigures a, WalspeedFigures b, int64 commits)
{
	double		difference = (double) (a.rate - b.rate) / Max((a.rate + b.rate) / 2, 1);

	return difference * difference * commits > 2;
}

static void
count_votes(WalspeedTuning *tuning, int64 commits)
{
	WalspeedChoiceTrial *trial = &tuning->trial;
	WalspeedFigures off = trial->last[false];
	WalspeedFigures on = trial->last[true];
	int			favour = tuning->decisions[trial->choice].on ? HEAD_START : -HEAD_START;
	bool		rate_counts = trial->closed_loop || rates_differ(on, off, commits);

	/*
	 * At a cap, our extra writes slow every request to the volume by as much
	 * as they slow our own. Behind a long queue of other programs' requests
	 * that is a small fraction, but it is all taken from those programs.
	 */
	bool		busy = trial->choice == WALSPEED_CHOICE_OVERLAP && off.latency_ns > 2 * tuning->best_latency_ns;

	vote(&trial->commits_more, rate_counts && exceeds(on.rate, off.rate, MORE_COMMITS - favour));
	vote(&trial->commits_fewer, rate_counts && exceeds(off.rate, on.rate, FEWER_COMMITS + favour));

	/*
	 * Not to gather can halve the rate, which makes it a costly thing to
	 * confirm.
	 */
	if (trial->choice == WALSPEED_CHOICE_GATHER && exceeds(on.rate, off.rate, FAR_MORE_COMMITS))
		vote(&trial->commits_fewer, false);
	vote(&trial->waits_less, exceeds(off.wait_ns, on.wait_ns, LESS_WAIT - favour));
	vote(&trial->writes_faster, exceeds(off.latency_ns, on.latency_ns, FASTER_WRITES - favour));
	vote(&trial->writes_slower,
		 exceeds(Max(on.latency_ns, trial->suspect_ns), off.latency_ns,
				 (busy ? SLOWER_ON_BUSY_VOLUME : SLOWER_WRITES) + favour));
}

/*
 * Clients in a closed loop show a gain as more commits, and those that arrive
 * at their own pace as shorter waits. The rate can overrule the waits: with
 * no processor to spare, a shorter wait can come with fewer commits.
 */
static Outcome
judge_overlap(const WalspeedChoiceTrial *trial, bool last_pair)
{
	if (trial->writes_slower >= (last_pair ? 1 : WINNING_LEAD))
		return QUEUES;
	if (trial->commits_fewer >= WINNING_LEAD ||
		Max(trial->commits_more, trial->waits_less) <= (last_pair ? -1 : -WINNING_LEAD))
		return DOES_NOT_PAY;
	if (trial->writes_slower <= -WINNING_LEAD &&
		(trial->commits_more >= WINNING_LEAD || (trial->waits_less >= WINNING_LEAD && trial->commits_fewer <= 0)))
		return PAYS;
	return UNDECIDED;
}

static Outcome
by_lead(int lead)
{
	return lead >= WINNING_LEAD ? PAYS : lead <= -WINNING_LEAD ? DOES_NOT_PAY : UNDECIDED;
}

/* Waiting saves writes, and direct I/O saves a copy, so those win unless they clearly lose. */
static Outcome
judge(const WalspeedChoiceTrial *trial, bool last_pair)
{
	switch (trial->choice)
	{
		case WALSPEED_CHOICE_OVERLAP:
			return judge_overlap(trial, last_pair);
		case WALSPEED_CHOICE_GATHER:
			return by_lead(-trial->commits_fewer);
		case WALSPEED_CHOICE_DSYNC:
			return by_lead(trial->writes_faster);
		default:
			return by_lead(-trial->writes_slower);
	}
}

static int64
shortened(int64 interval_ns)
{
	return Max(interval_ns / 8, MIN_INTERVAL_NS);
}

/* How long to leave overlap off. That grows only while each new try soon meets the cap again. */
static int64
hold_after_cap(WalspeedTuning *tuning, int64 now_ns)
{
	bool		again = now_ns - tuning->capped_ns < 3 * tuning->cap_hold_ns;

	tuning->cap_hold_ns = again ? Min(4 * tuning->cap_hold_ns, LAST_INTERVAL_NS) : FIRST_INTERVAL_NS;
	tuning->capped_ns = now_ns;
	return tuning->cap_hold_ns;
}

/* Could writes have been slower with overlap only because it made them direct? */
static bool
method_may_explain(const WalspeedTuning *tuning)
{
	const WalspeedChoiceTrial *trial = &tuning->trial;

	return ((plan_with(tuning, 0) ^ plan_with(tuning, WALSPEED_PLAN_OVERLAP)) & WALSPEED_PLAN_DIRECT) && trial->suspect_ns == 0 &&
		!exceeds(trial->typical[true].latency_ns, trial->typical[false].latency_ns, 2 * SLOW_LATENCY);
}

static void
conclude(WalspeedTuning *tuning, Outcome outcome, int64 now_ns)
{
	WalspeedChoiceTrial *trial = &tuning->trial;
	WalspeedDecision *decision = &tuning->decisions[trial->choice];
	bool		queued = outcome == QUEUES && !method_may_explain(tuning);
	bool		on = outcome == UNDECIDED ? decision->on : outcome == PAYS;
	bool		doubtful = outcome == UNDECIDED || (decision->measured && on != decision->on);

	decision->interval_ns = decision->measured ? Min(2 * decision->interval_ns, LAST_INTERVAL_NS) : FIRST_INTERVAL_NS;

	/*
	 * A draw, or a surprise that may have been chance, does not stand for
	 * long.
	 */
	decision->due_ns = now_ns + (doubtful ? shortened(decision->interval_ns) : decision->interval_ns);
	if (outcome == QUEUES)
		decision->due_ns = now_ns + hold_after_cap(tuning, now_ns);
	decision->reached_ns = now_ns;
	decision->measured = true;
	decision->on = on;
	if (outcome != UNDECIDED)
		decision->queued = queued;
	decision->with = trial->typical[true];
	decision->without = trial->typical[false];
	decision->windows = decision->moved_windows = tuning->slow_windows = 0;
	tuning->recent = trial->typical[on];
	trial->running = false;
}

static void
continue_trial(WalspeedTuning *tuning, WalspeedFigures figures, const WalspeedWriteSample *end)
{
	WalspeedChoiceTrial *trial = &tuning->trial;
	bool		side = tuning->decisions[trial->choice].on != trying_other_side(trial);
	bool		last_pair;
	Outcome		outcome;

	trial->last[side] = figures;
	smooth_figures(&trial->typical[side], figures);
	if (++trial->windows % 2 != 0)
		return;

	count_votes(tuning, end->commits - tuning->window.start.commits);
	last_pair = trial->windows == 2 * MAX_PAIRS;
	outcome = judge(trial, last_pair);
	if (outcome != UNDECIDED || last_pair)
		conclude(tuning, outcome, tuning->clock_ns);
}

static bool
often_mattered(const WalspeedWindow *window, WalspeedChoice choice)
{
	return window->mattered[choice] * 4 >= window->writes;
}

/* Is it time, and would the other side be a different plan, with a chance to win? */
static bool
is_due(const WalspeedTuning *tuning, WalspeedChoice choice)
{
	if (tuning->clock_ns < tuning->decisions[choice].due_ns)
		return false;
	if (!often_mattered(&tuning->window, choice) || plan_with(tuning, 1 << choice) == plan_with(tuning, 0))
		return false;

	/*
	 * Where commits wait for little but their own write, not to gather could
	 * only lose.
	 */
	return choice != WALSPEED_CHOICE_GATHER || !tuning->decisions[choice].on ||
		exceeds(tuning->recent.wait_ns, tuning->recent.latency_ns, 25);
}

static void
consider_trial(WalspeedTuning *tuning)
{
	for (int choice = 0; choice < WALSPEED_NUM_CHOICES; choice++)
		if (is_due(tuning, choice))
		{
			memset(&tuning->trial, 0, sizeof(tuning->trial));
			tuning->trial.running = true;
			tuning->trial.choice = choice;
			tuning->trial.closed_loop = often_mattered(&tuning->window, WALSPEED_CHOICE_GATHER);
			if (choice == WALSPEED_CHOICE_OVERLAP && tuning->slow_windows >= SLOW_WINDOWS)
				tuning->trial.suspect_ns = tuning->recent.latency_ns;
			return;
		}
}

/* ---- Watching between trials ---- */

static void
forget(WalspeedTuning *tuning, WalspeedChoice choice)
{
	memset(&tuning->decisions[choice], 0, sizeof(WalspeedDecision));
	tuning->decisions[choice].on = (tuning->initial >> choice) & 1;
}

/* Brings the next trial forward if things are no longer as the last one left them. */
static void
watch_for_change(WalspeedDecision *decision, WalspeedFigures now)
{
	WalspeedFigures then = decision->on ? decision->with : decision->without;
	bool		moved;

	if (decision->windows < USUAL_WINDOWS)
	{
		decision->windows++;
		decision->usual_ns = now.latency_ns;
	}
	moved = differ(now.rate, then.rate, 100) || differ(now.latency_ns, then.latency_ns, 100) ||
		differ(now.latency_ns, decision->usual_ns, MOVED_LATENCY);
	decision->moved_windows = moved ? Min(decision->moved_windows + 1, MOVED_WINDOWS) : 0;
	if (decision->moved_windows == MOVED_WINDOWS)
		decision->due_ns = Min(decision->due_ns, decision->reached_ns + shortened(decision->interval_ns));
}

static void
watch_overlap(WalspeedTuning *tuning)
{
	WalspeedDecision *decision = &tuning->decisions[WALSPEED_CHOICE_OVERLAP];
	bool		slow = decision->measured && decision->on &&
		exceeds(tuning->recent.latency_ns, decision->without.latency_ns, SLOW_LATENCY);

	/* Others may be paying for this, so it does not wait for its turn. */
	tuning->slow_windows = slow ? Min(tuning->slow_windows + 1, SLOW_WINDOWS) : 0;
	if (tuning->slow_windows == SLOW_WINDOWS)
		decision->due_ns = 0;

	/*
	 * Otherwise a burst long past would keep writes direct, or keep reporting
	 * a cap.
	 */
	tuning->moot_windows = tuning->window.mattered[WALSPEED_CHOICE_OVERLAP] > 0 ? 0 : tuning->moot_windows + 1;
	if (tuning->moot_windows == MOOT_WINDOWS)
	{
		forget(tuning, WALSPEED_CHOICE_OVERLAP);
		tuning->moot_windows = 0;
	}
}

static void
watch_best_latency(WalspeedTuning *tuning, int64 elapsed_ns)
{
	double		growth = (double) Min(elapsed_ns, BEST_LATENCY_LIFE_NS) / BEST_LATENCY_LIFE_NS;
	int64		aged_ns = tuning->best_latency_ns * (1 + growth);

	tuning->best_latency_ns = aged_ns == 0 ? tuning->recent.latency_ns : Min(aged_ns, tuning->recent.latency_ns);
}

/* The archiver reads every file. Other readers do so only when they fall behind. */
static void
watch_readers(WalspeedTuning *tuning, const WalspeedWriteSample *end)
{
	int64		read_back = end->read_back_bytes - tuning->window.start.read_back_bytes;

	tuning->read_back_excess = Max(0, tuning->read_back_excess + read_back - (int64) tuning->window.wal_bytes / 4);
	if (tuning->read_back_excess >= READ_BACK_BYTES)
	{
		tuning->read_back_excess = 0;
		tuning->read_back_until_ns = end->now_ns + READ_BACK_NS;
	}
	tuning->files_are_read = tuning->archiving || end->now_ns < tuning->read_back_until_ns;
}

/* ---- Windows ---- */

static WalspeedFigures
window_figures(const WalspeedWindow *window, const WalspeedWriteSample *end)
{
	int64		commits = end->commits - window->start.commits;
	WalspeedFigures figures;

	figures.rate = (double) commits * 1000 * NS_PER_S / (end->now_ns - window->start.now_ns);
	figures.wait_ns = (int64) (end->commit_wait_ns - window->start.commit_wait_ns) / Max(commits, 1);
	figures.latency_ns = window->latencies_ns[Min(window->writes, WALSPEED_WINDOW_SAMPLES) / 2];
	return figures;
}

/*
 * Trials are spaced by a clock that nearly stops while the server is idle.
 * Otherwise a load that comes in bursts would spend each one on trials.
 */
static void
advance_clock(WalspeedTuning *tuning, int64 elapsed_ns)
{
	tuning->clock_ns += Min(elapsed_ns, 4 * Max(WINDOW_NS, WINDOW_WRITES * tuning->latency_ns));
}

static void
judge_window(WalspeedTuning *tuning, const WalspeedWriteSample *end)
{
	const WalspeedWindow *window = &tuning->window;
	WalspeedChoiceTrial *trial = &tuning->trial;
	WalspeedFigures figures = window_figures(window, end);

	tuning->latency_ns = figures.latency_ns;
	advance_clock(tuning, end->now_ns - window->start.now_ns);
	watch_readers(tuning, end);

	/*
	 * Writes that are large only because a trial has made them fewer are not
	 * bulk.
	 */
	if (!trying_other_side(trial))
		tuning->bulk_windows = window->wal_bytes / window->writes >= BULK_BYTES ?
			BULK_WINDOWS : Max(tuning->bulk_windows - 1, 0);

	/*
	 * A trial is dropped, and stays due, if its load has gone. It also gives
	 * way to one of overlap, which has far more at stake.
	 */
	if (trial->running && (tuning->bulk_windows > 0 || window->mattered[trial->choice] == 0))
		trial->running = false;
	else if (trial->running && trial->choice != WALSPEED_CHOICE_OVERLAP && is_due(tuning, WALSPEED_CHOICE_OVERLAP))
		consider_trial(tuning);
	else if (trial->running)
		continue_trial(tuning, figures, end);
	else if (tuning->bulk_windows == 0)
	{
		smooth_figures(&tuning->recent, figures);
		watch_for_change(&tuning->decisions[WALSPEED_CHOICE_OVERLAP], tuning->recent);
		watch_for_change(&tuning->decisions[WALSPEED_CHOICE_GATHER], tuning->recent);
		watch_overlap(tuning);
		watch_best_latency(tuning, end->now_ns - window->start.now_ns);
		consider_trial(tuning);
	}
}

static void
start_window(WalspeedWindow *window, const WalspeedWriteSample *start, int settling)
{
	memset(window, 0, offsetof(WalspeedWindow, latencies_ns));
	window->start = *start;
	window->settling = settling;
}

static void
add_to_window(WalspeedWindow *window, const WalspeedWriteSample *sample)
{
	int			at = window->writes++;

	window->wal_bytes += sample->wal_bytes;
	for (int choice = 0; choice < WALSPEED_NUM_CHOICES; choice++)
		window->mattered[choice] += (sample->mattered >> choice) & 1;
	if (at >= WALSPEED_WINDOW_SAMPLES)
		return;
	for (; at > 0 && window->latencies_ns[at - 1] > sample->latency_ns; at--)
		window->latencies_ns[at] = window->latencies_ns[at - 1];
	window->latencies_ns[at] = sample->latency_ns;
}

void
walspeed_tuning_observe(WalspeedTuning *tuning, const WalspeedWriteSample *sample)
{
	WalspeedWindow *window = &tuning->window;
	WalspeedPlan before = tuning->plan;

	/* When a stall is over, nobody is to wait as though it were not. */
	tuning->latency_ns = Min(tuning->latency_ns, 2 * sample->latency_ns);

	if (window->settling > 0)
	{
		start_window(window, sample, window->settling - 1);
		return;
	}
	add_to_window(window, sample);
	if (window->writes < WINDOW_WRITES || sample->now_ns - window->start.now_ns < WINDOW_NS)
		return;

	judge_window(tuning, sample);
	update_plans(tuning);
	start_window(window, sample, tuning->plan == before ? 0 : SETTLING_WRITES);
}

void
walspeed_tuning_init(WalspeedTuning *tuning, WalspeedPlan initial, bool archiving)
{
	memset(tuning, 0, sizeof(WalspeedTuning));
	tuning->initial = initial;
	tuning->files_are_read = tuning->archiving = archiving;
	tuning->window.settling = 1;
	for (int choice = 0; choice < WALSPEED_NUM_CHOICES; choice++)
		forget(tuning, choice);
	tuning->plan = tuning->settled = plan_with(tuning, 0);
}
