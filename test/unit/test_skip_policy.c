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

/* An ordinary timing is up to this many times too long or too short. */
#define NOISE 1.3

/* The servers in each simulation, and the loads for which it follows them after an event. */
#define SERVERS 100
#define AFTERMATH 100

/* A machine is a model too, whose prices are the truth. */
typedef WalspeedCostModel Machine;

/* By commit(), on any model. */
static int	trials_made;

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
		trials_made++;
		synced = Max(synced, Min(count, WALSPEED_TRIAL_FILES));
		sample = Min(count * blocks, walspeed_skip_trial_blocks(&load));
	}
	outcome = run(machine, tables(1, Max((count - synced) * blocks, sample)), tables(synced, blocks), noise);
	walspeed_skip_learn(model, &outcome);
	return total_us(outcome);
}

/* A server that commits the same load again and again. */
typedef struct Server
{
	WalspeedCostModel model;
	Machine		machine;
	uint64		count;
	uint64		blocks;
	double		noise;
} Server;

/* What some of those commits came to. */
typedef struct Tally
{
	int			wrong;			/* loads that took the slower branch */
	int			switches;		/* loads after which the choice changed */
	int			trials;
} Tally;

static WalspeedBranch
choice(const Server *server, const WalspeedCostModel *model)
{
	WalspeedSkipWork load = load_of(server->count, server->blocks);

	return logs(model, &load, server->blocks) ? WALSPEED_BRANCH_LOG : WALSPEED_BRANCH_SYNC;
}

static WalspeedBranch
better(const Server *server)
{
	return choice(server, &server->machine);
}

static Machine
slowed(Machine machine, WalspeedBranch branch, double factor)
{
	for (int term = 0; term < WALSPEED_NUM_TERMS; term++)
		if ((term >= WALSPEED_TERM_LOG_ONCE) == (branch == WALSPEED_BRANCH_LOG))
			machine.price_us[term] *= factor;
	return machine;
}

/* Would the better branch still be so if it took this many times as long? */
static bool
leads_by(const Server *server, double factor)
{
	Machine		other = slowed(server->machine, better(server), factor);

	return choice(server, &other) == better(server);
}

/* A new server, on which the choice matters, but is within a stall's power to change. */
static Server
draw_server(void)
{
	for (;;)
	{
		Server		server = {fresh_model(), draw_machine(20), 1 << draw(0, 6), 1 << draw(0, 13), NOISE};
		WalspeedBulk load = tables(server.count, server.blocks);
		double		ratio = total_us(run(&server.machine, load, tables(0, 0), 1)) /
			total_us(run(&server.machine, tables(0, 0), load, 1));

		if (fmax(ratio, 1 / ratio) > 2 && leads_by(&server, 2.5) && !leads_by(&server, 10))
			return server;
	}
}

/* Commits on "machine", and judges the choices by the server's own. "tally" may be NULL. */
static void
serve(Server *server, const Machine * machine, int loads, Tally *tally)
{
	while (loads-- > 0)
	{
		WalspeedBranch chosen = choice(server, &server->model);
		int			trials_before = trials_made;

		commit(&server->model, machine, server->count, server->blocks, server->noise);
		if (tally == NULL)
			continue;
		tally->wrong += chosen != better(server);
		tally->switches += chosen != choice(server, &server->model);
		tally->trials += trials_made - trials_before;
	}
}

/*
 * After some ordinary loads comes a spell in which the better branch is far slower
 * than usual, or the other far quicker. Every server must then be back on the
 * better one within so many loads, and stay there.
 */
static void
assert_recovery(int before, int spell, int most_wrong)
{
	for (int i = 0; i < SERVERS; i++)
	{
		Server		server = draw_server();
		double		factor = 100 * draw_factor(10);
		Machine		odd = i % 2 ? slowed(server.machine, better(&server), factor) :
			slowed(server.machine, !better(&server), 1 / factor);
		Tally		tally = {0};

		serve(&server, &server.machine, before, NULL);
		serve(&server, &odd, spell, NULL);
		serve(&server, &server.machine, AFTERMATH, &tally);
		assert_in_range(tally.wrong, 0, most_wrong);
		assert_in_range(tally.switches, 0, 2);
		assert_in_range(tally.trials, 0, AFTERMATH / 4);
	}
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
test_third_load_is_near_the_best_on_any_machine(void **state)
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

		/* By then, reviews have become rare. */
		for (int i = 0; i < 600; i++)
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
test_a_bad_first_or_second_trial_misleads_two_loads_at_most(void **state)
{
	assert_recovery(0, 1, 2);
	assert_recovery(1, 1, 2);
}

static void
test_a_later_outlier_misleads_no_load(void **state)
{
	for (int before = 4; before < 40; before++)
		assert_recovery(before, 1, 0);
}

static void
test_a_spell_misleads_for_a_time_in_proportion_to_it(void **state)
{
	for (int spell = 2; spell <= 18; spell *= 3)
	{
		assert_recovery(0, spell, 12 + 3 * spell);
		assert_recovery(100, spell, 12 + 3 * spell);
	}
}

static void
test_a_change_in_one_branch_has_the_other_tried(void **state)
{
	for (int i = 0; i < SERVERS; i++)
	{
		Server		server = draw_server();
		WalspeedBranch taken = better(&server);
		Tally		tally = {0};

		serve(&server, &server.machine, 200, NULL);
		server.machine = slowed(slowed(server.machine, taken, 0.1), !taken, 0.001);
		serve(&server, &server.machine, AFTERMATH, &tally);
		assert_in_range(tally.wrong, 0, 15);
		assert_in_range(tally.switches, 0, 1);
	}
}

/* Timings vary fourfold, and each branch stalls in one load of ten. */
static void
test_a_restless_disk_causes_few_switches_and_few_trials(void **state)
{
	int			loads = 500;
	Tally		tally = {0};

	for (int i = 0; i < SERVERS; i++)
	{
		Server		server = draw_server();

		server.noise = 2;
		for (int load = 0; load < loads; load++)
		{
			Machine		machine = server.machine;

			for (int branch = 0; branch < WALSPEED_NUM_BRANCHES; branch++)
				if (draw(1, 10) == 1)
					machine = slowed(machine, branch, 10 * draw_factor(10));
			serve(&server, &machine, 1, &tally);
		}
	}
	assert_in_range(tally.wrong, 0, SERVERS * loads * 3 / 100);
	assert_in_range(tally.switches, 0, SERVERS * loads / 100);
	assert_in_range(tally.trials, 0, SERVERS * loads * 6 / 100);
}

static void
test_a_device_that_keeps_changing_cannot_make_every_load_a_trial(void **state)
{
	for (int period = 1; period <= 20; period++)
	{
		Machine		quick = fresh_model();
		Machine		slow = slowed(slowed(quick, WALSPEED_BRANCH_LOG, 30), WALSPEED_BRANCH_SYNC, 30);
		Server		server = {fresh_model(), quick, 1, 4, NOISE};
		Tally		tally = {0};

		for (int load = 0; load < 1000; load++)
			serve(&server, load / period % 2 ? &slow : &quick, 1, &tally);
		assert_in_range(tally.trials, 0, 100);
	}
}

static void
test_loads_of_several_shapes_are_all_learned(void **state)
{
	int			judged = 0;
	int			wrong = 0;

	for (int i = 0; i < SERVERS; i++)
	{
		Server		server = draw_server();
		WalspeedBulk shapes[] = {tables(1, 2), tables(1, 8192), tables(200, 1), tables(30, 64)};

		for (int load = 0; load < 60; load++)
		{
			WalspeedBulk shape = shapes[draw(0, lengthof(shapes) - 1)];
			Tally		tally = {0};

			server.count = shape.files;
			server.blocks = shape.blocks / shape.files;
			serve(&server, &server.machine, 1, &tally);
			if (load >= 10 && leads_by(&server, 2))
			{
				judged++;
				wrong += tally.wrong;
			}
		}
	}
	assert_in_range(wrong, 0, judged / 100);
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

static void
test_one_delay_to_other_commits_decides_nothing(void **state)
{
	Machine		machine = fresh_model();
	WalspeedSkipWork load = load_of(1, 100);
	WalspeedOutcome calm = run(&machine, tables(1, 100), tables(1, 100), 1);
	WalspeedOutcome delayed;

	load.bystanders = calm.bystanders = 0.2;
	delayed = calm;
	delayed.delay_us[WALSPEED_BRANCH_LOG] = 1000 * calm.step_us[WALSPEED_PHASE_LOG];
	for (int before = 0; before < 5; before++)
	{
		WalspeedCostModel model = fresh_model();

		for (int i = 0; i < 10; i++)
		{
			walspeed_skip_learn(&model, i == before ? &delayed : &calm);
			assert_true(logs(&model, &load, 100));
		}
	}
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
		cmocka_unit_test(test_third_load_is_near_the_best_on_any_machine),
		cmocka_unit_test(test_trials_keep_to_their_budget),
		cmocka_unit_test(test_trials_notice_a_branch_that_has_become_quicker),
		cmocka_unit_test(test_one_stall_does_not_undo_many_timings),
		cmocka_unit_test(test_a_bad_first_or_second_trial_misleads_two_loads_at_most),
		cmocka_unit_test(test_a_later_outlier_misleads_no_load),
		cmocka_unit_test(test_a_spell_misleads_for_a_time_in_proportion_to_it),
		cmocka_unit_test(test_a_change_in_one_branch_has_the_other_tried),
		cmocka_unit_test(test_a_restless_disk_causes_few_switches_and_few_trials),
		cmocka_unit_test(test_a_device_that_keeps_changing_cannot_make_every_load_a_trial),
		cmocka_unit_test(test_loads_of_several_shapes_are_all_learned),
		cmocka_unit_test(test_prediction_moves_to_a_timing_and_never_past_it),
		cmocka_unit_test(test_delay_to_other_commits_counts_as_measured),
		cmocka_unit_test(test_one_delay_to_other_commits_decides_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
