/*-------------------------------------------------------------------------
 *
 * test_skip_policy.c
 *	  The choice between logging and syncing, on simulated machines.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <math.h>

#include "support.h"
#include "walspeed/skip/skip_policy.h"

#define STOCK_THRESHOLD 256
#define NO_LIMIT PG_UINT64_MAX

/* A machine is a model too, whose prices are the truth. */
typedef WalspeedCostModel Machine;

static WalspeedCostModel
fresh_model(void)
{
	WalspeedCostModel model;

	walspeed_skip_model_init(&model);
	return model;
}

/* Between 1 / spread and spread, evenly in its logarithm. */
static double
draw_factor(double spread)
{
	return pow(spread, draw(0, 2000) / 1000.0 - 1);
}

/* Its data disk and its WAL disk are each up to "spread" times off the guesses. */
static Machine
draw_machine(double spread)
{
	Machine		machine = fresh_model();
	double		data = draw_factor(spread);
	double		wal = draw_factor(spread);

	for (int term = 0; term < WALSPEED_NUM_TERMS; term++)
		machine.price_us[term] *= (term >= WALSPEED_TERM_LOG_ONCE ? wal : data) * draw_factor(1.5);
	return machine;
}

static WalspeedBulk
tables(uint64 count, uint64 blocks)
{
	WalspeedBulk bulk = {count, count * blocks, count * blocks};

	return bulk;
}

static void
add_tables(WalspeedSkipWork *load, uint64 count, uint64 blocks, bool truncated)
{
	WalspeedBulk one = tables(1, blocks);

	while (count-- > 0)
		walspeed_load_add(load, &one, truncated);
}

static WalspeedSkipWork
load_of(uint64 count, uint64 blocks)
{
	WalspeedSkipWork load = {.stock_threshold = STOCK_THRESHOLD,.wal_limit = NO_LIMIT};

	add_tables(&load, count, blocks, false);
	return load;
}

static bool
logs(const WalspeedCostModel *model, const WalspeedSkipWork *load, uint64 blocks)
{
	return blocks < walspeed_skip_threshold(model, load);
}

static WalspeedOutcome
run(const Machine * machine, WalspeedBulk logged, WalspeedBulk synced, double noise)
{
	WalspeedOutcome outcome = {.done = {[WALSPEED_BRANCH_LOG] = logged,[WALSPEED_BRANCH_SYNC] = synced}};

	for (int step = 0; step < WALSPEED_NUM_PHASES; step++)
		outcome.step_us[step] = draw_factor(noise) *
			walspeed_skip_predict(machine, step, step == WALSPEED_PHASE_LOG ? &logged : &synced);
	return outcome;
}

static double
total_us(WalspeedOutcome outcome)
{
	double		total = 0;

	for (int step = 0; step < WALSPEED_NUM_PHASES; step++)
		total += outcome.step_us[step];
	return total;
}

/* The time of the quicker branch. */
static double
best_us(const Machine * machine, uint64 count, uint64 blocks)
{
	return fmin(total_us(run(machine, tables(count, blocks), tables(0, 0), 1)),
				total_us(run(machine, tables(0, 0), tables(count, blocks), 1)));
}

/* Commits equal tables as the server would, learns, and returns the time taken. */
static double
commit(WalspeedCostModel *model, const Machine * machine, uint64 count, uint64 blocks, double noise)
{
	WalspeedSkipWork load = load_of(count, blocks);
	uint64		threshold = walspeed_skip_threshold(model, &load);
	uint64		synced = blocks < threshold ? 0 : count;
	uint64		sample = 0;
	bool		trial = walspeed_skip_claim_trial(model, &load, threshold);
	WalspeedOutcome outcome;

	if (trial)
	{
		synced = Max(synced, Min(count, WALSPEED_TRIAL_FILES));
		sample = Min(count * blocks, walspeed_skip_trial_blocks(&load));
	}
	outcome = run(machine, tables(1, Max((count - synced) * blocks, sample)), tables(synced, blocks), noise);
	outcome.trial = trial;
	walspeed_skip_learn(model, &outcome);
	return total_us(outcome);
}

static void
test_guesses_log_small_relations_and_sync_large_ones(void **state)
{
	WalspeedCostModel model = fresh_model();
	WalspeedSkipWork load = load_of(3, 1);

	add_tables(&load, 1, 8192, false);
	assert_true(logs(&model, &load, 1));
	assert_false(logs(&model, &load, 8192));
}

static void
test_relations_share_the_cost_of_the_first_sync(void **state)
{
	WalspeedCostModel model = fresh_model();
	WalspeedSkipWork lone = load_of(1, 100);
	WalspeedSkipWork many = load_of(100, 100);

	assert_true(logs(&model, &lone, 100));
	assert_false(logs(&model, &many, 100));
	add_tables(&lone, 1, 0, true);
	assert_false(logs(&model, &lone, 100));
}

static void
test_empty_relations_are_left_alone(void **state)
{
	WalspeedCostModel model = fresh_model();
	WalspeedSkipWork load = load_of(5, 0);

	assert_true(logs(&model, &load, 0));
	assert_false(walspeed_skip_claim_trial(&model, &load, 1));
}

static void
test_no_more_than_the_limit_is_logged_beyond_stock(void **state)
{
	for (int trial = 0; trial < TRIALS / 10; trial++)
	{
		Machine		model = draw_machine(1000);
		WalspeedSkipWork load = load_of(0, 0);
		uint64		sizes[8];
		uint64		threshold;
		uint64		logged = 0;
		uint64		largest = 0;

		load.wal_limit = draw(0, 40000);
		for (int i = 0; i < lengthof(sizes); i++)
			add_tables(&load, 1, sizes[i] = draw(0, UINT64CONST(1) << draw(0, 34)), false);
		threshold = walspeed_skip_threshold(&model, &load);
		for (int i = 0; i < lengthof(sizes); i++)
		{
			logged += sizes[i] < threshold ? sizes[i] : 0;
			largest = Max(largest, sizes[i] < threshold ? sizes[i] : 0);
		}
		assert_true(logged <= load.wal_limit || largest < STOCK_THRESHOLD);
	}
}

static void
test_break_even_divides_lone_relations(void **state)
{
	for (int trial = 0; trial < TRIALS / 100; trial++)
	{
		Machine		model = draw_machine(100);
		WalspeedSkipWork empty = load_of(0, 0);
		uint64		break_even;

		empty.wal_limit = draw(0, 40000);
		break_even = walspeed_skip_break_even(&model, &empty);
		for (int i = 0; i < 20; i++)
		{
			uint64		blocks = i < 2 ? break_even - i : draw(0, 3 * break_even);
			WalspeedSkipWork load = empty;

			add_tables(&load, 1, blocks, false);
			assert_int_equal(logs(&model, &load, blocks), blocks < break_even);
		}
	}
}

static void
test_second_load_is_near_the_best_on_any_machine(void **state)
{
	int			trials = TRIALS / 10;
	int			near = 0;

	for (int trial = 0; trial < trials; trial++)
	{
		Machine		machine = draw_machine(20);
		WalspeedCostModel model = fresh_model();
		uint64		count = 1 << draw(0, 10);
		uint64		blocks = 1 << draw(0, 13);
		double		ratio;

		commit(&model, &machine, count, blocks, 1);
		ratio = commit(&model, &machine, count, blocks, 1) / best_us(&machine, count, blocks);
		assert_true(ratio < 2);
		near += ratio < 1.05;
	}
	assert_true(near > 0.95 * trials);
}

static void
test_trials_keep_to_their_budget(void **state)
{
	for (int trial = 0; trial < 50; trial++)
	{
		Machine		machine = fresh_model();
		WalspeedCostModel model = fresh_model();
		uint64		count = 1 << draw(0, 6);
		uint64		blocks = trial % 2 ? 1 << draw(0, 3) : 1 << draw(11, 13);
		double		spent_us = 0;

		commit(&model, &machine, count, blocks, 1);
		for (int i = 0; i < 1000; i++)
			spent_us += commit(&model, &machine, count, blocks, 1);
		assert_true(spent_us < 1.025 * 1000 * best_us(&machine, count, blocks));
	}
}

static void
test_trials_notice_a_branch_that_has_become_quicker(void **state)
{
	Machine		machine = fresh_model();
	WalspeedCostModel model = fresh_model();
	WalspeedSkipWork load = load_of(1, 400);

	machine.price_us[WALSPEED_TERM_WRITEBACK_ONCE] = 50000;
	for (int i = 0; i < 20; i++)
		commit(&model, &machine, 1, 400, 1.3);
	assert_true(logs(&model, &load, 400));

	machine.price_us[WALSPEED_TERM_WRITEBACK_ONCE] = 100;
	for (int i = 0; i < 2000; i++)
		commit(&model, &machine, 1, 400, 1.3);
	assert_false(logs(&model, &load, 400));
}

static void
test_one_stall_does_not_undo_many_timings(void **state)
{
	Machine		machine = fresh_model();
	WalspeedCostModel model = fresh_model();
	WalspeedSkipWork load = load_of(1, 4);
	WalspeedOutcome stall = run(&machine, tables(1, 4), tables(0, 0), 1);

	for (int i = 0; i < 500; i++)
		commit(&model, &machine, 1, 4, 1.3);
	stall.step_us[WALSPEED_PHASE_LOG] = 10e6;
	walspeed_skip_learn(&model, &stall);
	assert_true(logs(&model, &load, 4));
}

static void
test_prediction_moves_to_a_timing_and_never_past_it(void **state)
{
	WalspeedCostModel model = fresh_model();

	for (int trial = 0; trial < TRIALS; trial++)
	{
		Machine		machine = draw_machine(1e6);
		WalspeedBulk bulk = tables(1 << draw(0, 10), 1 << draw(0, 20));
		WalspeedCostModel old = model;
		WalspeedOutcome outcome;

		bulk.buffered = draw(0, bulk.blocks);
		outcome = run(&machine, bulk, bulk, 1);
		walspeed_skip_learn(&model, &outcome);
		for (int step = 0; step < WALSPEED_NUM_PHASES; step++)
		{
			double		before = walspeed_skip_predict(&old, step, &bulk);
			double		after = walspeed_skip_predict(&model, step, &bulk);

			assert_true(after >= fmin(before, outcome.step_us[step]) * (1 - 1e-9));
			assert_true(after <= fmax(before, outcome.step_us[step]) * (1 + 1e-9));
		}
		for (int term = 0; term < WALSPEED_NUM_TERMS; term++)
			assert_true(model.price_us[term] > 0 && isfinite(model.price_us[term]) && model.doubt[term] > 0);
	}
}

static void
test_delay_to_other_commits_counts_as_measured(void **state)
{
	Machine		machine = fresh_model();
	WalspeedCostModel model = fresh_model();
	WalspeedSkipWork load = load_of(1, 100);
	WalspeedOutcome outcome = run(&machine, tables(1, 100), tables(1, 100), 1);

	load.bystanders = outcome.bystanders = 2;
	for (int i = 0; i < 30; i++)
		walspeed_skip_learn(&model, &outcome);
	assert_true(logs(&model, &load, 100));

	outcome.delay_us[WALSPEED_BRANCH_LOG] = 5 * outcome.step_us[WALSPEED_PHASE_LOG];
	for (int i = 0; i < 30; i++)
		walspeed_skip_learn(&model, &outcome);
	assert_false(logs(&model, &load, 100));

	load.bystanders = 0;
	assert_true(logs(&model, &load, 100));
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_guesses_log_small_relations_and_sync_large_ones),
		cmocka_unit_test(test_relations_share_the_cost_of_the_first_sync),
		cmocka_unit_test(test_empty_relations_are_left_alone),
		cmocka_unit_test(test_no_more_than_the_limit_is_logged_beyond_stock),
		cmocka_unit_test(test_break_even_divides_lone_relations),
		cmocka_unit_test(test_second_load_is_near_the_best_on_any_machine),
		cmocka_unit_test(test_trials_keep_to_their_budget),
		cmocka_unit_test(test_trials_notice_a_branch_that_has_become_quicker),
		cmocka_unit_test(test_one_stall_does_not_undo_many_timings),
		cmocka_unit_test(test_prediction_moves_to_a_timing_and_never_past_it),
		cmocka_unit_test(test_delay_to_other_commits_counts_as_measured),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
