/*-------------------------------------------------------------------------
 *
 * test_group_policy.c
 *	  When a group of commits starts its write.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "support.h"
#include "walspeed/commit/disk/group_policy.h"
#include "walspeed/os/clock.h"

static WalspeedModel
any_model(void)
{
	WalspeedModel model = {.cpus = draw(1, 256),.write_ns = draw(0, 50 * NS_PER_MS)};

	return model;
}

static WalspeedCommitters
any_load(void)
{
	WalspeedCommitters load = {.waiting = draw(1, 500),.writing = draw(0, 500),.returning = draw(0, 500)};

	return load;
}

static void
test_a_group_that_expects_nobody_does_not_wait(void **state)
{
	for (int i = 0; i < TRIALS; i++)
	{
		WalspeedModel model = any_model();
		WalspeedCommitters load = any_load();

		load.returning = 0;
		assert_true(walspeed_group_is_complete(&model, load));
	}
}

static void
test_waiting_ends_by_the_horizon(void **state)
{
	for (int i = 0; i < TRIALS; i++)
	{
		WalspeedModel model = any_model();
		WalspeedCommitters load = any_load();
		int64		horizon_ns = walspeed_group_horizon_ns(&model, load);
		int64		waited_ns = draw(0, 2 * horizon_ns);
		int64		patience_ns = walspeed_group_patience_ns(&model, load, waited_ns, draw(0, waited_ns));

		assert_in_range(patience_ns, 0, Max(0, horizon_ns - waited_ns));
	}
}

static void
test_many_wait_less_for_one_than_one_for_many(void **state)
{
	WalspeedModel model = {.cpus = 8,.write_ns = NS_PER_MS};
	WalspeedCommitters many = {.waiting = 15,.returning = 1};
	WalspeedCommitters one = {.waiting = 1,.returning = 15};

	assert_true(4 * walspeed_group_patience_ns(&model, many, 0, 0) <
				walspeed_group_patience_ns(&model, one, 0, 0));
}

static void
test_a_client_is_prompt_only_by_habit(void **state)
{
	uint8		history = 0;

	assert_false(walspeed_client_is_prompt(&history, 1, 100));
	for (int i = 0; i < 8; i++)
		(void) walspeed_client_is_prompt(&history, 1, 100);
	assert_true(walspeed_client_is_prompt(&history, 1000, 100));

	history = 0;
	for (int i = 0; i < 100; i++)
		assert_false(walspeed_client_is_prompt(&history, i % 2 ? 1 : 1000, 100));
}

static void
observe_returns(WalspeedModel *model, int64 first_ns, int64 next_ns)
{
	for (int i = 0; i < 100; i++)
	{
		walspeed_model_observe_return(model, first_ns, NS_PER_S);
		walspeed_model_observe_return(model, first_ns + next_ns, next_ns);
	}
}

static void
test_two_groups_merge_only_if_a_round_takes_less_than_a_write(void **state)
{
	WalspeedModel model = {.cpus = 2,.write_ns = NS_PER_MS};
	WalspeedCommitters halves = {.waiting = 4,.returning = 4};

	observe_returns(&model, 600 * NS_PER_US, 20 * NS_PER_US);
	assert_false(walspeed_group_is_complete(&model, halves));
	observe_returns(&model, 400 * NS_PER_US, 200 * NS_PER_US);
	assert_true(walspeed_group_is_complete(&model, halves));
}

static void
test_greedy_groups_start_under_three_writes_in_the_time_of_one(void **state)
{
	WalspeedModel model = {.cpus = 2,.write_ns = NS_PER_MS};
	int64		next_write_ns = 0;
	int			writes = 0;

	for (int64 now_ns = NS_PER_S; now_ns < 2 * NS_PER_S; now_ns += draw(1, 50 * NS_PER_US))
		if (now_ns >= next_write_ns)
		{
			next_write_ns = walspeed_group_pace(&model, next_write_ns, now_ns);
			writes++;
		}
	assert_in_range(writes, 2000, 2600);
}

static void
test_greedy_padding_stays_within_its_share(void **state)
{
	int64		credit = 0;
	int64		useful = 0;
	int64		padding = 0;

	for (int i = 0; i < TRIALS; i++)
	{
		int64		wal = draw(24, i % 100 ? 300 : 100000);
		int64		wanted = draw(24, 4096);

		useful += wal;
		credit = walspeed_padding_credit(credit, wal);
		if (wanted <= credit)
		{
			padding += wanted;
			credit = walspeed_padding_credit(credit - walspeed_padding_cost(wanted), wanted);
		}
		assert_true(padding * 100 <= useful * 30);
	}
	assert_true(padding > 0);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_group_that_expects_nobody_does_not_wait),
		cmocka_unit_test(test_waiting_ends_by_the_horizon),
		cmocka_unit_test(test_many_wait_less_for_one_than_one_for_many),
		cmocka_unit_test(test_a_client_is_prompt_only_by_habit),
		cmocka_unit_test(test_two_groups_merge_only_if_a_round_takes_less_than_a_write),
		cmocka_unit_test(test_greedy_groups_start_under_three_writes_in_the_time_of_one),
		cmocka_unit_test(test_greedy_padding_stays_within_its_share),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
