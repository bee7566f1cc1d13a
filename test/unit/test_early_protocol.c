/*-------------------------------------------------------------------------
 *
 * test_early_protocol.c
 *	  A receiver takes all that a sender may send early, and nothing that it could not hold.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "port/pg_bswap.h"
#include "support.h"
#include "walspeed/commit/stream/early_protocol.h"

#define MB (1024 * 1024)
#define HEADER_BYTES 25

int			walspeed_debug_fault;

static const char *
judge(XLogRecPtr start, XLogRecPtr end, XLogRecPtr confirmed, XLogRecPtr written, uint32 segment_size)
{
	uint64		fields[4] = {pg_hton64(start), pg_hton64(confirmed)};
	WalspeedEarlyMessage message;

	/* The WAL itself is never read. */
	return walspeed_early_read((const char *) fields, HEADER_BYTES + (end - start), written, start, segment_size, &message);
}

static void
test_limit_keeps_rules_5_and_7_and_is_accepted(void **state)
{
	int			early = 0;

	for (int i = 0; i < TRIALS; i++)
	{
		uint32		segment_size = MB << draw(0, 4);
		XLogRecPtr	segment = (uint64) segment_size * draw(2, 5000);
		XLogRecPtr	flushed = segment + draw(1, segment_size - 1);
		XLogRecPtr	forked = flushed + 1000 - draw(0, 10000);
		XLogRecPtr	claimed = draw(0, 9) == 0 ? segment + segment_size : flushed - 100 + draw(0, 2 * MB);
		XLogRecPtr	limit = walspeed_early_limit(flushed, forked, claimed, segment_size);

		assert_true(limit >= flushed);
		if (limit == flushed)
			continue;
		early++;
		assert_true(forked <= flushed);
		assert_true(limit < segment + segment_size);
		assert_true(limit <= claimed && limit <= flushed + MB);
		assert_true(limit == claimed || limit % XLOG_BLCKSZ == 0);
		assert_null(judge(flushed - 64, limit, flushed, flushed - 64, segment_size));
	}
	assert_true(early > TRIALS / 4);
}

static void
test_what_is_accepted_fits_the_window_and_one_segment(void **state)
{
	int			accepted = 0;

	for (int i = 0; i < TRIALS; i++)
	{
		uint32		segment_size = MB << draw(0, 2);
		XLogRecPtr	written = draw(10 * MB, 20 * MB);
		XLogRecPtr	start = written + draw(0, MB);
		XLogRecPtr	end = start + draw(0, MB);
		XLogRecPtr	confirmed = draw(0, 9) == 0 ? draw(0, PG_UINT64_MAX - 1) : draw(written - 1000, end);

		if (judge(start, end, confirmed, written, segment_size) != NULL)
			continue;
		accepted++;
		assert_true(confirmed >= written);
		assert_true(end <= confirmed ||
					(end - confirmed <= WALSPEED_EARLY_WINDOW && end / segment_size == (confirmed - 1) / segment_size));
	}
	assert_in_range(accepted, TRIALS / 4, TRIALS - TRIALS / 10);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_limit_keeps_rules_5_and_7_and_is_accepted),
		cmocka_unit_test(test_what_is_accepted_fits_the_window_and_one_segment),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
