/*-------------------------------------------------------------------------
 *
 * test_ring_format.c
 *	  Frames never overlap or leave the file, and checksums cover what they must.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "support.h"
#include "walspeed/commit/ring/ring_format.h"

static union
{
	WalspeedRingFrame frame;
	uint8		bytes[WALSPEED_RING_MAX_FRAME + 1];
}			space;

static WalspeedRingHeader
any_header(void)
{
	WalspeedRingHeader header = {
		.size = WALSPEED_RING_MIN_SIZE + draw(0, 1000) * WALSPEED_RING_SLOT_BYTES,
		.segment_size = 1 << draw(20, 30),
		.unit = 1 << draw(6, 13),
		.state = draw(WALSPEED_RING_IDLE, WALSPEED_RING_ARMED),
		.flags = draw(0, 1) ? WALSPEED_RING_STANDBY | WALSPEED_RING_EARLY : draw(0, 3),
		.token.bytes = {draw(0, 255)},
	};

	header.drained.position = draw(0, PG_UINT32_MAX) * walspeed_ring_capacity(&header) + draw(0, 1000) * header.unit;
	header.drained.lsn = draw(1, PG_INT64_MAX);
	walspeed_ring_seal_header(&header);
	return header;
}

static uint32
any_length(const WalspeedRingHeader *header)
{
	uint32		most = walspeed_ring_max_payload(header);

	return draw(0, 9) == 0 ? most : draw(1, draw(0, 1) ? 200 : most);
}

static void
flip(void *bytes, Size bit)
{
	((uint8 *) bytes)[bit / 8] ^= 1 << bit % 8;
}

static void
test_every_cursor_has_room_for_the_largest_frame(void **state)
{
	for (int trial = 0; trial < TRIALS / 500; trial++)
	{
		WalspeedRingHeader header = any_header();

		for (int i = 0; i < 1000; i++)
		{
			uint32		length = any_length(&header);
			WalspeedRingCursor at = header.drained;
			WalspeedRingCursor next = walspeed_ring_after(&header, at, length);
			uint64		size = walspeed_ring_frame_size(&header, length);
			uint64		frame_end = walspeed_ring_offset(&header, at.position) + size;
			bool		wraps = header.size - frame_end < WALSPEED_RING_MAX_FRAME;

			assert_in_range(size - sizeof(WalspeedRingFrame) - walspeed_ring_trailer_size(&header), length, length + header.unit - 1);
			assert_true(frame_end <= header.size);
			assert_int_equal(next.lsn, at.lsn + length);
			assert_int_equal(next.position, at.position + size + (wraps ? header.size - frame_end : 0));
			assert_int_equal(walspeed_ring_offset(&header, next.position), wraps ? WALSPEED_RING_DATA_START : frame_end);

			header.drained = next;
			walspeed_ring_seal_header(&header);
			assert_true(walspeed_ring_header_is_valid(&header));
		}
	}
}

static void
test_a_ring_fills_up_and_overwrites_nothing(void **state)
{
	for (int trial = 0; trial < TRIALS / 500; trial++)
	{
		WalspeedRingHeader header = any_header();
		bool	   *taken = calloc(header.size / header.unit, sizeof(bool));
		WalspeedRingCursor at = header.drained;

		for (;;)
		{
			uint32		length = any_length(&header);
			WalspeedRingCursor end = walspeed_ring_after(&header, at, length);
			uint64		first = walspeed_ring_offset(&header, at.position) / header.unit;

			if (!walspeed_ring_has_room(&header, header.drained, end))
				break;
			for (uint32 i = 0; i < walspeed_ring_frame_size(&header, length) / header.unit; i++)
			{
				assert_false(taken[first + i]);
				taken[first + i] = true;
			}
			at = end;
		}
		assert_true(at.position - header.drained.position > walspeed_ring_capacity(&header) - 2 * WALSPEED_RING_MAX_FRAME);
		free(taken);
	}
}

static void
test_every_bit_of_a_header_counts(void **state)
{
	WalspeedRingHeader header = any_header();

	for (Size bit = 0; bit < 8 * sizeof(header); bit++)
	{
		assert_true(walspeed_ring_header_is_valid(&header));
		flip(&header, bit);
		assert_false(walspeed_ring_header_is_valid(&header));
		flip(&header, bit);
	}
}

#define assert_invalid_with(field, value) \
	do { \
		WalspeedRingHeader changed = header; \
		changed.field = (value); \
		walspeed_ring_seal_header(&changed); \
		assert_false(walspeed_ring_header_is_valid(&changed)); \
	} while (0)

static void
test_a_checksum_does_not_excuse_impossible_fields(void **state)
{
	WalspeedRingHeader header = any_header();

	header.drained.position = 0;
	assert_invalid_with(state, 0);
	assert_invalid_with(state, 3);
	assert_invalid_with(flags, WALSPEED_RING_EARLY);
	assert_invalid_with(unit, 0);
	assert_invalid_with(unit, 32);
	assert_invalid_with(unit, 96);
	assert_invalid_with(unit, 16384);
	assert_invalid_with(segment_size, 0);
	assert_invalid_with(segment_size, 3 << 20);
	assert_invalid_with(segment_size, 1U << 31);
	assert_invalid_with(size, WALSPEED_RING_DATA_START);
	assert_invalid_with(size, header.size + 4096);
	assert_invalid_with(size, UINT64CONST(1) << 63);
	assert_invalid_with(drained.position, 8);
	assert_invalid_with(drained.position, walspeed_ring_capacity(&header) - WALSPEED_RING_MAX_FRAME + header.unit);
	assert_invalid_with(drained.position, PG_UINT64_MAX - PG_UINT64_MAX % walspeed_ring_capacity(&header));
	assert_invalid_with(anchor_lsn, header.drained.lsn + 1);
	assert_invalid_with(owner.path[WALSPEED_RING_PATH_BYTES - 1], 'x');
}

static void
test_every_bit_of_a_frame_and_of_the_token_counts(void **state)
{
	for (int trial = 0; trial < TRIALS / 500; trial++)
	{
		WalspeedRingHeader header = any_header();
		WalspeedRingFrame *frame = &space.frame;
		uint64		position = header.drained.position;
		Size		used;

		frame->length = draw(1, 200);
		frame->at = header.drained;
		used = sizeof(*frame) + frame->length + walspeed_ring_trailer_size(&header);
		walspeed_ring_seal_frame(&header, frame, draw(1, PG_INT64_MAX));
		for (Size bit = 0; bit < 8 * used; bit++)
		{
			flip(frame, bit);
			assert_false(walspeed_ring_frame_is_plausible(&header, frame, position) && walspeed_ring_frame_is_intact(&header, frame));
			flip(frame, bit);
		}
		for (Size bit = 0; bit < 8 * sizeof(header.token); bit++)
		{
			flip(&header.token, bit);
			assert_false(walspeed_ring_frame_is_intact(&header, frame));
			flip(&header.token, bit);
		}
		assert_true(walspeed_ring_frame_is_plausible(&header, frame, position) && walspeed_ring_frame_is_intact(&header, frame));
		assert_false(walspeed_ring_frame_is_plausible(&header, frame, position + walspeed_ring_capacity(&header)));
	}
}

static void
test_sealing_zeroes_the_rest_of_the_frame_and_no_more(void **state)
{
	for (int trial = 0; trial < TRIALS / 50; trial++)
	{
		WalspeedRingHeader header = any_header();
		uint32		length = any_length(&header);
		XLogRecPtr	confirmed = draw(1, PG_INT64_MAX);
		uint32		size;

		memset(&space, 0xff, sizeof(space));
		space.frame.length = length;
		size = walspeed_ring_seal_frame(&header, &space.frame, confirmed);
		assert_int_equal(walspeed_ring_frame_confirmed(&header, &space.frame),
						 header.version == 2 ? confirmed : space.frame.at.lsn + length);
		assert_int_equal(size, walspeed_ring_frame_size(&header, length));
		assert_int_equal(space.bytes[sizeof(WalspeedRingFrame) + length - 1], 0xff);
		for (uint32 i = sizeof(WalspeedRingFrame) + length + walspeed_ring_trailer_size(&header); i < size; i++)
			assert_int_equal(space.bytes[i], 0);
		assert_int_equal(space.bytes[size], 0xff);
	}
}

static void
test_a_frame_is_neither_empty_nor_oversized(void **state)
{
	WalspeedRingHeader header = {0};
	WalspeedRingFrame frame = {0};

	assert_false(walspeed_ring_frame_is_plausible(&header, &frame, 0));
	frame.length = WALSPEED_RING_MAX_PAYLOAD;
	assert_true(walspeed_ring_frame_is_plausible(&header, &frame, 0));
	frame.length++;
	assert_false(walspeed_ring_frame_is_plausible(&header, &frame, 0));

	header.flags = WALSPEED_RING_STANDBY | WALSPEED_RING_EARLY;
	frame.length = WALSPEED_RING_MAX_PAYLOAD - sizeof(XLogRecPtr);
	assert_true(walspeed_ring_frame_is_plausible(&header, &frame, 0));
	frame.length++;
	assert_false(walspeed_ring_frame_is_plausible(&header, &frame, 0));
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_every_cursor_has_room_for_the_largest_frame),
		cmocka_unit_test(test_a_ring_fills_up_and_overwrites_nothing),
		cmocka_unit_test(test_every_bit_of_a_header_counts),
		cmocka_unit_test(test_a_checksum_does_not_excuse_impossible_fields),
		cmocka_unit_test(test_every_bit_of_a_frame_and_of_the_token_counts),
		cmocka_unit_test(test_sealing_zeroes_the_rest_of_the_frame_and_no_more),
		cmocka_unit_test(test_a_frame_is_neither_empty_nor_oversized),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
