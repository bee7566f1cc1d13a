/*-------------------------------------------------------------------------
 *
 * test_tuning_policy.c
 *	  The policy, with the real schedule, on simulated volumes and loads.
 *
 * All times are simulated and all chance is seeded, so the figures repeat.
 *
 * Linked with test/unit/simulation.c
 * Linked with src/commit/disk/group_policy.c
 * Linked with src/commit/disk/schedule.c
 * Linked with src/commit/padding.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "simulation.h"
#include "support.h"

#define VOLUME .latency_us = 1200,.noise_percent = 15

static const SimWorld lone = {VOLUME,.clients = 1,.cpu_us = 60,.wal_bytes = 170};
static const SimWorld inserts = {VOLUME,.clients = 8,.cpu_us = 60,.wal_bytes = 170};
static const SimWorld wide_rows = {VOLUME,.clients = 16,.cpu_us = 80,.wal_bytes = 2300};
static const SimWorld oltp = {VOLUME,.clients = 8,.cpu_us = 350,.wal_bytes = 1500};
static const SimWorld arrivals = {VOLUME,.clients = 16,.rate = 1000,.cpu_us = 300,.wal_bytes = 1500};
static const SimWorld bulk = {VOLUME,.clients = 1,.cpu_us = 500,.wal_bytes = 1000000};

#define assert_below(a, b) \
	do { \
		double		low = (a); \
		double		high = (b); \
		if (!(low < high)) \
			fail_msg("%s is %g, and %s is %g", #a, low, #b, high); \
	} while (0)

#define settled_on(bits) ((sim_tuning.settled & (bits)) != 0)

/* Leaves the server running. */
static SimResult
measure(SimServer server, SimWorld world, bool archiving)
{
	sim_start(server, archiving);
	(void) sim_run(world, 1);
	return sim_run(world, 6);
}

static SimWorld
capped(SimWorld world, int iops, int mbps, int neighbours)
{
	world.iops = iops;
	world.mbps = mbps;
	world.neighbours = neighbours;
	return world;
}

static void
test_a_lone_client_costs_what_it_does_under_stock(void **state)
{
	SimResult	stock = measure(SIM_STOCK, lone, false);
	SimResult	tuned = measure(SIM_TUNED, lone, false);

	assert_below(0.97 * stock.rate, tuned.rate);
	assert_below(tuned.writes, 1.001);
	assert_true(tuned.padding == 0);
}

static void
test_closed_loops_gain_for_about_twice_the_writes_at_most(void **state)
{
	const SimWorld worlds[] = {inserts, wide_rows, oltp};
	const double gains[] = {1.6, 1.4, 1.2};

	for (int i = 0; i < lengthof(worlds); i++)
	{
		SimResult	stock = measure(SIM_STOCK, capped(worlds[i], 3000, 125, 0), false);
		SimResult	tuned = measure(SIM_TUNED, capped(worlds[i], 3000, 125, 0), false);

		assert_below(gains[i] * stock.rate, tuned.rate);
		assert_below(tuned.writes, 2.05 * stock.writes);
		assert_below(tuned.padding, 0.3);
	}
}

static void
test_random_arrivals_wait_less(void **state)
{
	SimResult	stock = measure(SIM_STOCK, arrivals, true);
	SimResult	tuned = measure(SIM_TUNED, arrivals, true);

	assert_below(tuned.wait_us, 0.78 * stock.wait_us);
}

static void
test_a_synchronous_standby_costs_two_writes_and_not_three(void **state)
{
	SimWorld	world = inserts;

	world.standby_us = world.latency_us;
	world.round_trip_us = 150;
	for (world.clients = 4; world.clients <= 16; world.clients += 3)
	{
		SimResult	stock = measure(SIM_STOCK, world, false);

		assert_below(1.2 * stock.rate, measure(SIM_TUNED, world, false).rate);
	}
}

static void
test_no_standby_or_network_makes_it_lose(void **state)
{
	for (int i = 0; i < 40; i++)
	{
		SimWorld	world = i % 4 == 0 ? arrivals : i % 2 ? inserts : oltp;
		SimResult	stock;
		SimResult	tuned;

		world.clients = world.rate > 0 ? 16 : draw(1, 20);
		world.standby_us = draw(100, 4000);
		world.round_trip_us = draw(50, i % 5 ? 2000 : 30000);
		stock = measure(SIM_STOCK, world, false);
		tuned = measure(SIM_TUNED, world, false);
		if (world.rate == 0)
			assert_below(0.96 * stock.rate, tuned.rate);
		else
			assert_below(tuned.wait_us, 1.04 * stock.wait_us);
	}
}

static void
test_nothing_is_spent_where_one_group_is_as_fast(void **state)
{
	SimWorld	world = inserts;

	world.latency_us = 10000;
	sim_start(SIM_TUNED, false);
	(void) sim_run(world, 30);
	assert_below(sim_run(world, 300).padding, 0.02);
	assert_false(settled_on(WALSPEED_PLAN_OVERLAP));
}

static void
test_a_volume_at_its_iops_gets_no_more_writes_than_from_stock(void **state)
{
	SimResult	stock = measure(SIM_STOCK, capped(oltp, 500, 0, 0), false);
	SimResult	tuned = measure(SIM_TUNED, capped(oltp, 500, 0, 0), false);

	assert_false(settled_on(WALSPEED_PLAN_OVERLAP));
	assert_below(0.97 * stock.rate, tuned.rate);
	assert_below(tuned.writes, 1.03 * stock.writes);
}

static void
test_other_programs_keep_their_share_of_a_capped_volume(void **state)
{
	for (int depth = 1; depth <= SIM_MAX_NEIGHBOURS; depth += 1 + depth / 3)
	{
		SimWorld	world = capped(oltp, 3000, 0, depth);
		SimResult	stock = measure(SIM_STOCK, world, false);

		/* They start when overlap is already in force. */
		sim_start(SIM_TUNED, false);
		(void) sim_run(capped(oltp, 3000, 0, 0), 3);
		assert_true(settled_on(WALSPEED_PLAN_OVERLAP));
		(void) sim_run(world, 2);
		assert_below(0.95 * stock.neighbour_rate, sim_run(world, 8).neighbour_rate);
		assert_true(depth < 4 || depth > 8 || settled_on(WALSPEED_PLAN_ONE_WRITE));
	}
}

static void
test_at_a_cap_on_throughput_the_archiver_finds_wal_in_the_cache(void **state)
{
	SimWorld	world = capped(oltp, 0, 30, 0);
	SimResult	stock;
	SimResult	tuned;

	world.wal_bytes = 12000;
	stock = measure(SIM_STOCK, world, true);
	tuned = measure(SIM_TUNED, world, true);
	assert_below(tuned.direct, 0.1);
	assert_below(tuned.device_bytes, 1.05 * stock.device_bytes);

	assert_true(measure(SIM_TUNED, capped(bulk, 0, 30, 0), true).direct == 0);
}

static void
test_writes_are_buffered_while_a_reader_lags(void **state)
{
	SimWorld	world = bulk;

	assert_below(0.99, measure(SIM_TUNED, world, false).direct);
	world.lagging_reader = true;
	(void) sim_run(world, 0.1);
	assert_true(sim_run(world, 5).direct == 0);
	(void) sim_run(bulk, 61);
	assert_true(settled_on(WALSPEED_PLAN_DIRECT));
}

static void
test_direct_writes_end_with_the_burst_that_needed_them(void **state)
{
	(void) measure(SIM_TUNED, arrivals, true);
	assert_true(settled_on(WALSPEED_PLAN_DIRECT));
	(void) sim_run(lone, 2);
	assert_false(settled_on(WALSPEED_PLAN_DIRECT));
	(void) sim_run(arrivals, 2);
	assert_true(settled_on(WALSPEED_PLAN_OVERLAP));
}

static void
test_the_faster_method_is_found_and_found_again(void **state)
{
	SimWorld	world = lone;

	world.direct_extra_us = 400;
	(void) measure(SIM_TUNED, world, false);
	assert_false(settled_on(WALSPEED_PLAN_DIRECT));

	world.direct_extra_us = 0;
	world.dsync_saves_us = 400;
	(void) sim_run(world, 60);
	assert_true(settled_on(WALSPEED_PLAN_DIRECT) && settled_on(WALSPEED_PLAN_DSYNC));
}

static void
test_slow_direct_writes_are_not_taken_for_a_cap(void **state)
{
	SimWorld	world = arrivals;

	world.direct_extra_us = 250;
	(void) measure(SIM_TUNED, world, true);
	assert_false(settled_on(WALSPEED_PLAN_ONE_WRITE));
}

static void
test_a_stall_at_any_moment_is_soon_forgotten(void **state)
{
	double		calm = measure(SIM_TUNED, oltp, false).rate;

	for (int i = 0; i < 20; i++)
	{
		SimWorld	stalled = oltp;

		stalled.stall_us = 2000000;
		stalled.stalls = 1;
		sim_start(SIM_TUNED, false);
		if (i > 0)
			(void) sim_run(oltp, i * 0.02);
		(void) sim_run(stalled, 2.01);
		assert_below(0.85 * calm, sim_run(oltp, 3).rate);
		assert_true(settled_on(WALSPEED_PLAN_OVERLAP));
	}
}

static void
test_a_start_on_a_busy_volume_decides_nothing_for_long(void **state)
{
	double		calm = measure(SIM_TUNED, oltp, false).rate;

	sim_start(SIM_TUNED, false);
	(void) sim_run(capped(oltp, 500, 0, 16), 10);
	assert_false(settled_on(WALSPEED_PLAN_OVERLAP));
	(void) sim_run(oltp, 2);
	assert_below(0.95 * calm, sim_run(oltp, 3).rate);
}

/* The drawn worlds include ones in which the two sides of a choice are level. */
static void
test_no_steady_world_makes_the_plan_swing_or_lose(void **state)
{
	int			changes = 0;

	for (int i = 0; i < 16; i++)
	{
		SimWorld	world = {.latency_us = draw(800, 5000),.noise_percent = draw(0, 30),.clients = draw(2, 12)};
		bool		archiving = draw(0, 1);
		SimResult	stock;
		SimResult	tuned;

		world.cpu_us = draw(200, 1500);
		world.network_us = draw(0, 1) * draw(0, 2000);
		world.wal_bytes = draw(100, 5000);
		world.rate = draw(0, 1) * draw(100, 600);
		world.iops = draw(0, 1) * draw(300, 3000);
		sim_start(SIM_STOCK, archiving);
		stock = sim_run(world, 40);
		sim_start(SIM_TUNED, archiving);
		assert_below(sim_run(world, 60).changes, 12);
		tuned = sim_run(world, 200);

		assert_below(tuned.changes, 10);
		changes += tuned.changes;
		if (world.rate == 0)
			assert_below(0.96 * stock.rate, tuned.rate);
		else
			assert_below(tuned.wait_us, 1.04 * stock.wait_us);
	}
	assert_below(changes, 24);
}

/* sim_run() checks the schedule's rules at every write. */
static void
test_any_sequence_of_plans_keeps_the_rules(void **state)
{
	const SimWorld worlds[] = {inserts, wide_rows, oltp, arrivals, bulk};

	for (int i = 0; i < lengthof(worlds); i++)
	{
		SimResult	result = measure(SIM_RESTLESS, worlds[i], false);

		assert_below(0.5, result.direct);
		assert_below(result.direct, 0.98);
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_lone_client_costs_what_it_does_under_stock),
		cmocka_unit_test(test_closed_loops_gain_for_about_twice_the_writes_at_most),
		cmocka_unit_test(test_random_arrivals_wait_less),
		cmocka_unit_test(test_a_synchronous_standby_costs_two_writes_and_not_three),
		cmocka_unit_test(test_no_standby_or_network_makes_it_lose),
		cmocka_unit_test(test_nothing_is_spent_where_one_group_is_as_fast),
		cmocka_unit_test(test_a_volume_at_its_iops_gets_no_more_writes_than_from_stock),
		cmocka_unit_test(test_other_programs_keep_their_share_of_a_capped_volume),
		cmocka_unit_test(test_at_a_cap_on_throughput_the_archiver_finds_wal_in_the_cache),
		cmocka_unit_test(test_writes_are_buffered_while_a_reader_lags),
		cmocka_unit_test(test_direct_writes_end_with_the_burst_that_needed_them),
		cmocka_unit_test(test_the_faster_method_is_found_and_found_again),
		cmocka_unit_test(test_slow_direct_writes_are_not_taken_for_a_cap),
		cmocka_unit_test(test_a_stall_at_any_moment_is_soon_forgotten),
		cmocka_unit_test(test_a_start_on_a_busy_volume_decides_nothing_for_long),
		cmocka_unit_test(test_no_steady_world_makes_the_plan_swing_or_lose),
		cmocka_unit_test(test_any_sequence_of_plans_keeps_the_rules),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
