/*-------------------------------------------------------------------------
 *
 * test_census.c
 *	  The census never hides a buffer, and forgets those that have gone.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <pthread.h>

#include "support.h"
#include "walspeed/pool/census.h"

#define POOL 4096
#define THREADS 4

typedef struct Page
{
	RelFileLocator locator;
	ForkNumber	fork;
	BlockNumber block;
} Page;

static WalspeedCensus census;

static int
set_up(void **state)
{
	walspeed_census_init(&census, malloc(walspeed_census_size(POOL)), POOL);
	return 0;
}

static int
tear_down(void **state)
{
	free(census.cells);
	return 0;
}

static RelFileLocator
relation(RelFileNumber number)
{
	RelFileLocator locator = {1663, 5, number};

	return locator;
}

static Page
draw_page(RelFileNumber relations)
{
	Page		page = {relation(draw(1, relations)), draw(0, MAX_FORKNUM), draw(0, MaxBlockNumber >> draw(0, 31))};

	return page;
}

static void
add(const Page *page)
{
	walspeed_census_add(&census, page->locator, page->fork, page->block);
}

static void
take(const Page *page)
{
	walspeed_census_remove(&census, page->locator, page->fork, page->block);
}

static bool
is_covered(const Page *page)
{
	WalspeedResidence found = walspeed_census_read(&census, page->locator);

	return found.buffers > 0 && page->block < found.end[page->fork];
}

static void
assert_empty(void)
{
	for (Size i = 0; i < walspeed_census_size(POOL) / sizeof(pg_atomic_uint64); i++)
		assert_int_equal(pg_atomic_read_u64(&census.cells[i]), 0);
}

static void
test_lone_relation_is_known_exactly(void **state)
{
	WalspeedResidence found;

	for (BlockNumber block = 0; block < 100; block++)
		walspeed_census_add(&census, relation(1), MAIN_FORKNUM, block);
	walspeed_census_add(&census, relation(1), FSM_FORKNUM, MaxBlockNumber);

	found = walspeed_census_read(&census, relation(1));
	assert_int_equal(found.buffers, 101);
	assert_int_equal(found.end[MAIN_FORKNUM], 100);
	assert_int_equal(found.end[FSM_FORKNUM], (uint64) MaxBlockNumber + 1);
	assert_int_equal(found.end[VISIBILITYMAP_FORKNUM], 0);
}

static void
test_every_page_is_covered_however_cells_are_shared(void **state)
{
	static Page pool[POOL];

	for (int i = 0; i < POOL; i++)
	{
		pool[i] = draw_page(3000);
		add(&pool[i]);
	}
	for (int trial = 0; trial < TRIALS; trial++)
	{
		Page	   *victim = &pool[draw(0, POOL - 1)];

		take(victim);
		*victim = draw_page(3000);
		add(victim);
		for (int i = 0; trial % 200 == 0 && i < POOL; i++)
			assert_true(is_covered(&pool[i]));
	}

	for (int i = 0; i < POOL; i++)
	{
		assert_true(is_covered(&pool[i]));
		take(&pool[i]);
	}
	assert_empty();
}

static void
test_few_relations_share_a_cell_with_a_large_one(void **state)
{
	int			inflated = 0;

	for (RelFileNumber number = 16384; number < 16384 + 20; number++)
		walspeed_census_add(&census, relation(number), MAIN_FORKNUM, 1000000);
	for (RelFileNumber number = 20000; number < 30000; number++)
		inflated += walspeed_census_read(&census, relation(number)).buffers > 0;

	/* Four forks, 20 cells of 4096: 2% are expected. */
	assert_in_range(inflated, 1, 300);
}

/* Returns NULL if its page was covered whenever it was in the pool. */
static void *
churn(void *page)
{
	for (int trial = 0; trial < 10 * TRIALS; trial++)
	{
		add(page);
		if (!is_covered(page))
			return page;
		take(page);
	}
	return NULL;
}

static void
test_threads_that_share_a_cell_hide_nothing(void **state)
{
	pthread_t	threads[THREADS];
	Page		pages[THREADS];

	/* Takes blocks that fall in the first stripe. */
	for (int found = 0, block = 0; found < THREADS; block++)
	{
		Page		page = {relation(1), MAIN_FORKNUM, block};

		add(&page);
		for (uint32 i = 0; i < census.width; i++)
			if (pg_atomic_read_u64(&census.cells[i]) != 0)
				pages[found++] = page;
		take(&page);
	}

	for (int i = 0; i < THREADS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, churn, &pages[i]), 0);
	for (int i = 0; i < THREADS; i++)
	{
		void	   *hidden;

		assert_int_equal(pthread_join(threads[i], &hidden), 0);
		assert_null(hidden);
	}
	assert_empty();
}

static void
test_size_is_bounded_whatever_the_pool(void **state)
{
	assert_int_equal(walspeed_census_size(16), 256 * 1024);
	assert_int_equal(walspeed_census_size(1024 * 1024), 4 * 1024 * 1024);
	assert_int_equal(walspeed_census_size(PG_INT32_MAX / 2), 8 * 1024 * 1024);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(test_lone_relation_is_known_exactly, set_up, tear_down),
		cmocka_unit_test_setup_teardown(test_every_page_is_covered_however_cells_are_shared, set_up, tear_down),
		cmocka_unit_test_setup_teardown(test_few_relations_share_a_cell_with_a_large_one, set_up, tear_down),
		cmocka_unit_test_setup_teardown(test_threads_that_share_a_cell_hide_nothing, set_up, tear_down),
		cmocka_unit_test(test_size_is_bounded_whatever_the_pool),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
