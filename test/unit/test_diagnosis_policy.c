/*-------------------------------------------------------------------------
 *
 * test_diagnosis_policy.c
 *	  What pg_walspeed_advice says of a server's measurements.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "support.h"
#include "walspeed/extension/diagnosis_policy.h"

#define USUAL "engine, commit wait, writes"

static WalspeedSetup setup;
static WalspeedCommitFacts facts;
static WalspeedReplayFacts replay;
static WalspeedDiagnosis diagnosis;

static WalspeedTally
each(uint64 count, double ms)
{
	WalspeedTally tally = {count, count * ms / 1000};

	return tally;
}

/* Many clients commit to a 1 ms disk, and wait little longer than that. */
static int
healthy(void **state)
{
	memset(&setup, 0, sizeof(setup));
	setup.engine = "disk";
	setup.engine_reason = "chosen automatically";
	setup.method = "fdatasync";

	memset(&facts, 0, sizeof(facts));
	facts.seconds = 420;
	facts.commits = 10000;
	facts.waits = each(10000, 1.2);
	facts.concurrent = 9000;
	facts.writes = 4000;
	facts.overlapped = 1000;
	facts.timed_writes = each(4000, 1);

	memset(&replay, 0, sizeof(replay));
	replay.enabled = true;
	replay.seconds = 100;
	replay.bytes = 3 * 1024 * 1024;
	replay.stalls = each(1000, 1);
	return 0;
}

static const char *
topics_of(WalspeedDiagnosis given)
{
	const char *list = given.remarks[0].topic;

	diagnosis = given;
	for (int i = 1; i < given.count; i++)
		list = psprintf("%s, %s", list, given.remarks[i].topic);
	return list;
}

#define assert_primary(topics) assert_string_equal(topics_of(walspeed_diagnose_primary(&setup, &facts)), topics)
#define assert_standby(topics) assert_string_equal(topics_of(walspeed_diagnose_standby(&setup, &replay)), topics)

/* Does the latest diagnosis have these words anywhere? */
static bool
says(const char *words)
{
	for (int i = 0; i < diagnosis.count; i++)
		if (strstr(diagnosis.remarks[i].finding, words) ||
			(diagnosis.remarks[i].advice && strstr(diagnosis.remarks[i].advice, words)))
			return true;
	return false;
}

static void
test_the_wait_stands_beside_the_limit(void **state)
{
	assert_primary(USUAL);
	assert_string_equal(diagnosis.remarks[1].finding,
						"In the last 7.0 min, 10000 timed commits waited 1.2 ms for WAL on average. "
						"One durable write takes the device 1.0 ms.");
	assert_true(says("near the device's limit"));
	assert_true(says("25% of the writes began while another was in flight"));

	facts.write_seconds = 700e-6;
	facts.overlapped = 0;
	assert_primary(USUAL);
	assert_true(says("takes the device 700 us. Large or slow writes raised the average to 1.0 ms."));
	assert_false(says("near the device's limit") || says("while another"));
}

static void
test_few_commits_are_not_judged(void **state)
{
	setup.fixed_delay = true;
	facts.waits = each(WALSPEED_ENOUGH_COMMITS - 1, 50);
	facts.concurrent = 0;
	facts.stalls = each(5, 100);
	assert_primary("engine, commit wait");
	assert_true(says("too little to judge: the server has timed 99 commits"));
	assert_false(says("synchronous_commit"));

	setup.asynchronous = true;
	assert_primary("engine, commit wait");
	assert_true(says("synchronous_commit = off"));
}

static void
test_stock_has_a_wait_and_no_limit(void **state)
{
	setup.method = NULL;
	facts.commits = facts.writes = facts.overlapped = 0;
	facts.timed_writes = each(0, 0);
	assert_primary("engine, commit wait");
	assert_true(says("1.2 ms") && says("remove walspeed.engine"));
	assert_false(says("device"));

	setup.declined = true;
	assert_primary("engine, commit wait");
	assert_true(says("the cause that the log gives"));
}

static void
test_a_lone_client_is_not_told_to_change_settings(void **state)
{
	setup.fixed_padding = true;
	facts.waits = each(10000, 2);
	facts.concurrent = 300;
	assert_primary(USUAL ", lone client");
	assert_true(says("97% of the commits waited alone"));
}

static void
test_a_sample_cannot_show_a_lone_client(void **state)
{
	setup.in_memory = true;
	facts.concurrent = 0;
	assert_primary(USUAL);
}

static void
test_a_negligible_wait_has_no_cause(void **state)
{
	setup.fixed_delay = true;
	facts.waits = each(10000, 0.02);
	facts.timed_writes = each(4000, 0.001);
	facts.concurrent = 0;
	assert_primary(USUAL);
	assert_true(says("look for speed elsewhere"));
}

static void
test_a_setting_is_named_only_if_there_is_something_to_gain(void **state)
{
	bool	   *flags[] = {&setup.fixed_method, &setup.fixed_delay, &setup.fixed_padding};
	const char *names[] = {"wal_sync_method", "commit_delay", "walspeed.padding"};

	for (int i = 0; i < lengthof(flags); i++)
	{
		healthy(state);
		*flags[i] = true;
		assert_primary(USUAL);
		facts.waits = each(10000, 3);
		assert_primary(USUAL ", setting");
		assert_true(says(names[i]));
	}
}

static void
test_a_long_wait_has_a_cause_or_is_called_unexplained(void **state)
{
	facts.waits = each(10000, 2);
	assert_primary(USUAL);
	facts.waits = each(10000, 6);
	assert_primary(USUAL ", unexplained");
	assert_true(says("6.0 writes"));
	facts.capped = true;
	assert_primary(USUAL ", cap");

	/* The device was slow for a while, and is fast again. */
	facts.capped = false;
	facts.write_seconds = 1e-3;
	facts.timed_writes = each(4000, 4);
	assert_primary(USUAL);
}

static void
test_stalls_matter_by_their_share(void **state)
{
	facts.stalls = each(10, 100);
	assert_primary(USUAL);
	facts.stalls = each(30, 100);
	assert_primary(USUAL ", stalls");
	assert_true(says("30 times, 3.0 s in all") && says("free space"));
	setup.preallocation_off = true;
	assert_primary(USUAL ", stalls");
	assert_true(says("walspeed.preallocate"));
	facts.ring_stalls = 20;
	assert_primary(USUAL ", stalls");
	assert_true(says("walspeed.ring_size"));
}

static void
test_a_standby_matters_by_its_share_of_all_commits(void **state)
{
	facts.standby_waits = each(10000, 3.6);
	assert_primary(USUAL ", standby");
	assert_true(says("3.6 ms on average for a synchronous standby, which is 75%"));

	/* The timed commits are now a sample of sixteen times as many. */
	facts.commits *= 16;
	assert_primary(USUAL);
}

static void
test_a_lost_standby_shows_with_nothing_timed(void **state)
{
	memset(&facts, 0, sizeof(facts));
	facts.waiting_for_standby = 3;
	assert_primary("engine, commit wait");
	facts.standbys_missing = 1;
	assert_primary("engine, commit wait, standby");
	assert_true(says("blocked in 3 sessions, for want of 1 synchronous standby server."));
}

static void
test_lost_durability_comes_first(void **state)
{
	setup.fsync_off = true;
	assert_primary("durability, " USUAL);
	setup.emulated = true;
	assert_standby("durability, durability, engine, replay");
}

static void
test_replay_is_blamed_on_reads_only_if_it_waits_for_them(void **state)
{
	replay.reads_off = true;
	assert_standby("engine, replay");
	assert_true(says("3.0 MB of WAL, and has spent 1% of the time"));

	replay.stalls = each(40000, 1);
	assert_standby("engine, replay, setting");
	assert_true(says("recovery_prefetch"));
	replay.reads_off = false;
	assert_standby("engine, replay, reads");
	replay.at_set_depth = true;
	assert_standby("engine, replay, setting");

	replay.enabled = false;
	assert_standby("engine, replay");
	assert_true(says("Nothing is measured"));
}

/* Zero is common, and so is every order of magnitude. */
static uint64
any_count(void)
{
	return draw(0, 3) == 0 ? 0 : draw(0, UINT64CONST(1) << draw(0, 40));
}

static WalspeedTally
any_tally(void)
{
	WalspeedTally tally = {any_count(), any_count() / 1e6};

	return tally;
}

static void
assert_readable(WalspeedDiagnosis given)
{
	diagnosis = given;
	assert_in_range(given.count, 2, WALSPEED_MAX_REMARKS);
	assert_false(says("NaN") || says("Infinity") || says("(null)") || says(" -"));
}

/* Counters are read at different moments, and may have just been reset. */
static void
test_any_facts_give_readable_rows(void **state)
{
	bool	   *flags[] = {
		&setup.declined, &setup.in_memory, &setup.emulated, &setup.fsync_off, &setup.asynchronous,
		&setup.preallocation_off, &setup.fixed_method, &setup.fixed_padding, &setup.fixed_delay,
		&facts.capped, &replay.enabled, &replay.reads_off, &replay.at_set_depth,
	};

	for (int trial = 0; trial < TRIALS; trial++)
	{
		for (int i = 0; i < lengthof(flags); i++)
			*flags[i] = draw(0, 1);
		setup.method = draw(0, 1) ? "fdatasync" : NULL;
		facts.seconds = replay.seconds = any_count() / 1e3;
		facts.commits = any_count();
		facts.waits = any_tally();
		facts.concurrent = any_count();
		facts.writes = any_count();
		facts.overlapped = any_count();
		facts.timed_writes = any_tally();
		facts.stalls = replay.stalls = any_tally();
		facts.standby_waits = any_tally();
		facts.write_seconds = any_count() / 1e9;
		facts.waiting_for_standby = draw(0, 2);
		facts.standbys_missing = draw(0, 2);
		assert_readable(walspeed_diagnose_primary(&setup, &facts));
		assert_readable(walspeed_diagnose_standby(&setup, &replay));
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(test_the_wait_stands_beside_the_limit, healthy),
		cmocka_unit_test_setup(test_few_commits_are_not_judged, healthy),
		cmocka_unit_test_setup(test_stock_has_a_wait_and_no_limit, healthy),
		cmocka_unit_test_setup(test_a_lone_client_is_not_told_to_change_settings, healthy),
		cmocka_unit_test_setup(test_a_sample_cannot_show_a_lone_client, healthy),
		cmocka_unit_test_setup(test_a_negligible_wait_has_no_cause, healthy),
		cmocka_unit_test_setup(test_a_setting_is_named_only_if_there_is_something_to_gain, healthy),
		cmocka_unit_test_setup(test_a_long_wait_has_a_cause_or_is_called_unexplained, healthy),
		cmocka_unit_test_setup(test_stalls_matter_by_their_share, healthy),
		cmocka_unit_test_setup(test_a_standby_matters_by_its_share_of_all_commits, healthy),
		cmocka_unit_test_setup(test_a_lost_standby_shows_with_nothing_timed, healthy),
		cmocka_unit_test_setup(test_lost_durability_comes_first, healthy),
		cmocka_unit_test_setup(test_replay_is_blamed_on_reads_only_if_it_waits_for_them, healthy),
		cmocka_unit_test_setup(test_any_facts_give_readable_rows, healthy),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
