/*-------------------------------------------------------------------------
 *
 * test_stale_page.c
 *	  Stale records are told from the leftovers in a recycled segment.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog_internal.h"
#include "support.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/stale/stale_page.h"
#include "walspeed/core/record_crc.h"

#define END_PAGE UINT64CONST(0x5002000)
#define LATER_PAGE (END_PAGE + 4 * XLOG_BLCKSZ)

static const WalspeedWalEnd wal = {.tli = 2,.last_record = END_PAGE + 960,.next_record = END_PAGE + 1024,.end = END_PAGE + 1024};
static PGAlignedXLogBlock page;

static int
fill_with_noise(void **state)
{
	for (int i = 0; i < XLOG_BLCKSZ; i++)
		page.data[i] = draw(0, 255);
	return 0;
}

static XLogRecord *
put_record(uint32 offset, XLogRecPtr prev)
{
	XLogRecord *record = (XLogRecord *) (page.data + offset);

	record->xl_tot_len = 64;
	record->xl_prev = prev;
	record->xl_crc = walspeed_record_crc(record);
	return record;
}

static bool
header_is_stale(XLogRecPtr address, TimeLineID tli)
{
	*(XLogPageHeader) page.data = (XLogPageHeaderData)
	{
		.xlp_magic = XLOG_PAGE_MAGIC,.xlp_tli = tli,.xlp_pageaddr = address
	};
	return walspeed_page_is_stale(page.data, LATER_PAGE, &wal);
}

static void
test_header_counts_only_for_this_place_and_timeline(void **state)
{
	assert_true(header_is_stale(LATER_PAGE, 2));
	assert_false(header_is_stale(LATER_PAGE - 0x1000000, 2));
	assert_false(header_is_stale(LATER_PAGE, 1));
}

static void
test_record_is_found_without_the_header(void **state)
{
	XLogRecord *record = put_record(XLOG_BLCKSZ - 64, LATER_PAGE + 512);

	assert_true(walspeed_page_is_stale(page.data, LATER_PAGE, &wal));
	record->xl_crc++;
	assert_false(walspeed_page_is_stale(page.data, LATER_PAGE, &wal));
}

static void
test_recycled_record_does_not_count(void **state)
{
	put_record(2048, LATER_PAGE - 0x1000000);
	assert_false(walspeed_page_is_stale(page.data, LATER_PAGE, &wal));
}

static void
test_last_page_counts_only_past_the_end(void **state)
{
	put_record(960, END_PAGE + 896);
	assert_false(walspeed_page_is_stale(page.data, END_PAGE, &wal));
	put_record(1536, END_PAGE + 1472);
	assert_true(walspeed_page_is_stale(page.data, END_PAGE, &wal));
}

static void
test_no_write_in_flight_proves_more_than_was_durable(void **state)
{
	for (int round = 0; round < 10000; round++)
	{
		uint32		segment_size = WalSegMinSize << draw(0, 10);
		XLogRecPtr	durable = (XLogRecPtr) draw(0, 1 << 30) * MAXIMUM_ALIGNOF;
		XLogRecPtr	by_engine = durable + draw(0, WALSPEED_MAX_WRITE_AHEAD);
		XLogRecPtr	by_stock = durable + draw(0, segment_size - durable % segment_size - 1);

		assert_true(walspeed_durable_before_page(by_engine - by_engine % XLOG_BLCKSZ, segment_size) <= durable);
		assert_true(walspeed_durable_before_page(by_stock - by_stock % XLOG_BLCKSZ, segment_size) <= durable);
	}
}

static void
test_a_page_beyond_both_writers_reach_proves_damage(void **state)
{
	XLogRecPtr	past_window = END_PAGE + WALSPEED_MAX_WRITE_AHEAD + XLOG_BLCKSZ;

	assert_true(walspeed_durable_before_page(past_window, WalSegMinSize) > wal.end);
	assert_true(walspeed_durable_before_page(past_window, WalSegMaxSize) <= wal.end);
	assert_true(walspeed_durable_before_page(WalSegMaxSize, WalSegMaxSize) > wal.end);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(test_header_counts_only_for_this_place_and_timeline, fill_with_noise),
		cmocka_unit_test_setup(test_record_is_found_without_the_header, fill_with_noise),
		cmocka_unit_test_setup(test_recycled_record_does_not_count, fill_with_noise),
		cmocka_unit_test_setup(test_last_page_counts_only_past_the_end, fill_with_noise),
		cmocka_unit_test(test_no_write_in_flight_proves_more_than_was_durable),
		cmocka_unit_test(test_a_page_beyond_both_writers_reach_proves_damage),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
