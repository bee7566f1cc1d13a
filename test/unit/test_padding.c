/*-------------------------------------------------------------------------
 *
 * test_padding.c
 *	  Padding ends on a block boundary, with a well-formed record.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog_internal.h"
#include "catalog/pg_control.h"
#include "support.h"
#include "walspeed/commit/padding.h"

static void
test_reaches_a_boundary_within_the_page(void **state)
{
	for (uint32 block = 512; block <= XLOG_BLCKSZ; block *= 2)
		for (uint32 offset = SizeOfXLogShortPHD; offset <= XLOG_BLCKSZ; offset += MAXIMUM_ALIGNOF)
		{
			XLogRecPtr	end = (UINT64CONST(7) << 32) + offset;
			int			size = walspeed_padding_size(end, block);

			if (size < 0)
			{
				assert_in_range(XLOG_BLCKSZ - offset, 1, SizeOfXLogRecord);
				continue;
			}
			assert_int_equal((end + size) % block, 0);
			assert_int_equal(size == 0, offset % block == 0);
			assert_true(size == 0 || size > SizeOfXLogRecord);
			assert_in_range(size, 0, Min(block + SizeOfXLogRecord, XLOG_BLCKSZ - offset));
		}
}

static void
test_record_accounts_for_every_byte(void **state)
{
	static PGAlignedXLogBlock space;
	const XLogRecord *record = (const XLogRecord *) space.data;
	const uint8 *body = (const uint8 *) space.data + SizeOfXLogRecord;

	for (uint32 size = 32; size < XLOG_BLCKSZ; size += MAXIMUM_ALIGNOF)
	{
		uint32		length;

		memset(space.data, 0xff, XLOG_BLCKSZ);
		walspeed_padding_build(space.data, size, 0x1230);
		assert_int_equal(record->xl_tot_len, size);
		assert_int_equal(record->xl_prev, 0x1230);
		assert_int_equal(record->xl_xid, 0);
		assert_int_equal(record->xl_rmid, RM_XLOG_ID);
		assert_int_equal(record->xl_info, XLOG_NOOP);

		if (body[0] == XLR_BLOCK_ID_DATA_SHORT)
			length = SizeOfXLogRecordDataHeaderShort + body[1];
		else
		{
			assert_int_equal(body[0], XLR_BLOCK_ID_DATA_LONG);
			memcpy(&length, body + 1, sizeof(length));
			length += SizeOfXLogRecordDataHeaderLong;
		}
		assert_int_equal(SizeOfXLogRecord + length, size);
		assert_int_equal((uint8) space.data[size], 0xff);
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_reaches_a_boundary_within_the_page),
		cmocka_unit_test(test_record_accounts_for_every_byte),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
