/*-------------------------------------------------------------------------
 *
 * forecast.c
 *	  How long an immediate checkpoint would take.
 *
 * This file takes stock of what is left to write and to sync, and of what the
 * data directory's device has been doing. forecast_policy.c turns that into
 * seconds. Tablespaces on other devices are taken to be as fast.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "walspeed/pool/pool.h"
#include "walspeed/replay/writes/data_sync.h"
#include "walspeed/replay/writes/forecast.h"
#include "walspeed/replay/writes/forecast_policy.h"

/* The most buffers that are looked at, so that a large pool costs no more. */
#define SAMPLES 4096

/* Each process has its own. */
static WalspeedPace pace;

static bool
follows_dirty_page(BufferTag tag)
{
	Buffer		buffer;

	if (tag.blockNum-- == 0)
		return false;
	buffer = walspeed_pool_look_up(&tag);
	return BufferIsValid(buffer) && (pg_atomic_read_u32(&GetBufferDescriptor(buffer - 1)->state) & BM_DIRTY);
}

/*
 * A checkpoint that is "running" leaves out the pages that were dirtied after it
 * began. Without locks we may read nonsense, which only spoils one sample.
 */
static void
sample_pool(WalspeedBacklog *backlog, bool running)
{
	int			stride = (NBuffers + SAMPLES - 1) / SAMPLES;
	XLogRecPtr	redo = GetRedoRecPtr();

	for (int first = 0; first < NBuffers; first += stride)
	{
		/*
		 * A fixed place in each stride could fall into step with the
		 * workload.
		 */
		int			weight = Min(stride, NBuffers - first);
		BufferDesc *desc = GetBufferDescriptor(first + murmurhash32(first) % weight);
		uint32		state = pg_atomic_read_u32(&desc->state);
		BufferTag	tag = desc->tag;
		Page		page = BufferGetPage(BufferDescriptorGetBuffer(desc));

		if (!(state & BM_VALID))
			continue;
		if ((state & BM_DIRTY) && (!running || (state & BM_CHECKPOINT_NEEDED) || PageGetLSN(page) <= redo))
		{
			backlog->dirty_pages += weight;
			backlog->dirty_runs += follows_dirty_page(tag) ? 0 : weight;
		}

		/*
		 * Files matter only if they are many, and so small: count first
		 * pages.
		 */
		if (tag.blockNum == 0 && ((state & BM_DIRTY) || PageGetLSN(page) > redo))
			backlog->changed_files += weight;
	}
}

static WalspeedBacklog
take_stock(bool running)
{
	WalspeedBacklog backlog = {.unchanged_files = walspeed_data_sync_files_left()};

	sample_pool(&backlog, running);

	/* Under direct I/O, what the kernel holds is other programs'. */
	if (!(io_direct_flags & IO_DIRECT_DATA))
	{
		int64		bytes = walspeed_unwritten_bytes();

		backlog.other_pages = Max(bytes, 0) / BLCKSZ;
	}
	return backlog;
}

double
walspeed_unwritten_pages(void)
{
	WalspeedBacklog backlog = take_stock(false);

	return backlog.dirty_pages + backlog.other_pages;
}

static double
forecast(uint64 more_pages, bool running)
{
	WalspeedBacklog backlog;
	WalspeedDeviceTotals totals;

	/* Nothing then waits for the device. */
	if (!enableFsync && !(io_direct_flags & IO_DIRECT_DATA))
		return 0;

	if (walspeed_device_totals("base", &totals))
		walspeed_pace_observe(&pace, &totals);
	backlog = take_stock(running);
	backlog.other_pages += more_pages;
	return walspeed_backlog_seconds(&backlog, &pace);
}

double
walspeed_checkpoint_seconds(uint64 more_pages)
{
	return forecast(more_pages, false);
}

double
walspeed_running_checkpoint_seconds(void)
{
	return forecast(0, true);
}
