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
	WalspeedModel model = {.cpus = draw(1, 256),.alone_ns = draw(0, 50 * NS_PER_MS)};

	return model;
}

static WalspeedCommitters
any_load(void)
{
	WalspeedCommitters load = {.waiting = draw(1, 500),.writing = draw(0, 500),.returning = draw(0, 500)};

	return load;
}

static void
observe(WalspeedModel *model, int count, int64 elapsed_ns, bool overlapped)
{
	for (int i = 0; i < count; i++)
		walspeed_model_observe(model, elapsed_ns, overlapped);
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
	WalspeedModel model = {.cpus = 8,.alone_ns = NS_PER_MS};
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
test_one_stall_hardly_moves_the_latency(void **state)
{
	WalspeedModel model = {.cpus = 2};

	observe(&model, 100, NS_PER_MS, false);
	observe(&model, 1, 5000 * NS_PER_MS, false);
	assert_in_range(model.alone_ns, NS_PER_MS, 1100 * NS_PER_US);
}

static void
test_overlap_stops_where_writes_queue_and_is_tried_again(void **state)
{
	WalspeedModel model = {.cpus = 2};

	observe(&model, 100, NS_PER_MS, false);
	observe(&model, 100, 1100 * NS_PER_US, true);
	assert_true(walspeed_model_overlap_pays(&model));
	observe(&model, 100, 2 * NS_PER_MS, true);
	assert_false(walspeed_model_overlap_pays(&model));
	observe(&model, 1000, NS_PER_MS, false);
	assert_true(walspeed_model_overlap_pays(&model));
}

static void
test_a_fast_device_is_not_overlapped(void **state)
{
	WalspeedModel model = {.cpus = 2};

	observe(&model, 100, 100 * NS_PER_US, false);
	assert_false(walspeed_model_overlap_pays(&model));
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
		cmocka_unit_test(test_one_stall_hardly_moves_the_latency),
		cmocka_unit_test(test_overlap_stops_where_writes_queue_and_is_tried_again),
		cmocka_unit_test(test_a_fast_device_is_not_overlapped),
		cmocka_unit_test(test_greedy_padding_stays_within_its_share),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
