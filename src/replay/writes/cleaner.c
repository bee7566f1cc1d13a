/*-------------------------------------------------------------------------
 *
 * cleaner.c
 *	  The helper that keeps buffers ready for redo.
 *
 * While unused buffers remain, it faults their memory in. After that it runs the
 * clock, writes the victims and puts their buffers on the freelist. When it falls
 * behind, redo finds the freelist empty and evicts for itself, as in stock.
 *
 * So redo never waits for the cleaner to start or to catch up, and a cleaner that
 * is late, missing or wrong about a page costs only time. The rest of this folder:
 *
 * prefault.c     faults in the memory of unused buffers
 * behind.c       writes pages ahead of the checkpoint that ends recovery
 * stale_files.c  has helpers close the files that redo has dropped
 * data_sync.c    syncs the data directory beside redo, with data_sync_walk.c
 *                and data_sync_policy.c
 * forecast.c     says how long that checkpoint would take, with forecast_policy.c
 *
 * pool/write.c does the writing. docs/internals/replay.md has the design.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlogrecovery.h"
#include "pgstat.h"
#include "utils/pgstat_internal.h"
#include "walspeed/core/helpers.h"
#include "walspeed/pool/write.h"
#include "walspeed/replay/stats.h"
#include "walspeed/replay/writes/behind.h"
#include "walspeed/replay/writes/cleaner.h"
#include "walspeed/replay/writes/prefault.h"
#include "walspeed/seams.h"

/* The most victims that are sorted and written together. */
#define BATCH 256

/* Free buffers hold no pages, so the reserve grows only when it has run out. */
#define FIRST_RESERVE 512
#define MAX_RESERVE 16384

/* How often to look for pages to write behind. */
#define BEHIND_MS 100

/* Turns of the clock that may free nothing. A page in use takes several to cool. */
#define MAX_EMPTY_TURNS 16

typedef struct Cleaner
{
	/*
	 * Redo wakes the cleaner when fewer buffers than this are free, and it is
	 * 0 while the cleaner is awake. There is no barrier: if redo misses a new
	 * value, it looks again when it takes its next buffer.
	 */
	pg_atomic_uint32 wake_below;
	bool		write_behind;	/* set by the startup process */
} Cleaner;

static Cleaner *cleaner;

/*
 * Drops are counted only during replay, and redo does not wait for us to exit. So
 * once we are dismissed, any of our files may be stale without our knowing, and
 * we must write no more. A page that we pinned before that is safe, because a
 * drop waits for the pin.
 */
static const WalspeedWriteHooks hooks = {
	.must_stop = walspeed_helper_must_stop,
	.close_stale_files = walspeed_close_stale_files,
};

static void
init_shmem(void *memory)
{
	cleaner = memory;
	pg_atomic_init_u32(&cleaner->wake_below, 0);
	cleaner->write_behind = false;
}

const WalspeedShmem walspeed_cleaner_shmem = {
	.name = "walspeed cleaner",
	.size = sizeof(Cleaner),
	.init = init_shmem,
};

void
walspeed_cleaner_tick(bool write_behind)
{
	walspeed_helper_rouse(WALSPEED_CLEANER);
	if (cleaner->write_behind == write_behind)
		return;
	cleaner->write_behind = write_behind;
	walspeed_helper_wake(WALSPEED_CLEANER);
}

void
walspeed_cleaner_buffer_taken(void)
{
	if (walspeed_pool_free_count() < (int) pg_atomic_read_u32(&cleaner->wake_below))
	{
		pg_atomic_write_u32(&cleaner->wake_below, 0);
		walspeed_helper_wake(WALSPEED_CLEANER);
	}
}

/*
 * Returns how many buffers to keep free: a quarter more each time that redo has had
 * to write a victim itself. Here and below, the statics are the cleaner's own.
 */
static int
reserve(void)
{
	static int	buffers = FIRST_RESERVE;
	static uint64 shortfalls;

	if (walspeed_replay_counted(WALSPEED_REPLAY_WRITTEN_BY_STARTUP) != shortfalls)
		buffers = Min(buffers + buffers / 4, MAX_RESERVE);
	shortfalls = walspeed_replay_counted(WALSPEED_REPLAY_WRITTEN_BY_STARTUP);
	return Max(Min(buffers, NBuffers / 16), 2);
}

/* Returns whether it freed any. A victim that is used meanwhile keeps its buffer. */
static bool
free_buffers(int wanted)
{
	WalspeedPage victims[BATCH];
	int			count = walspeed_pool_sweep(victims, Min(wanted, BATCH));
	int			freed = 0;

	walspeed_sort_pages(victims, count);
	walspeed_replay_count(WALSPEED_REPLAY_WRITTEN_BY_CLEANER, walspeed_write_pages(victims, count, &hooks));
	for (int i = 0; i < count; i++)
		freed += walspeed_pool_free(&victims[i]);
	pgstat_count_io_op(IOOBJECT_RELATION, IOCONTEXT_NORMAL, IOOP_EVICT, freed, 0);
	walspeed_replay_count(WALSPEED_REPLAY_BUFFERS_FREED, freed);
	return freed > 0;
}

/* Returns for how many milliseconds to sleep, or -1 for as long as nobody wakes us. */
static long
refill(int wanted)
{
	static int	empty_turns;

	if (free_buffers(wanted))
	{
		empty_turns = 0;
		return 0;
	}
	if (++empty_turns < MAX_EMPTY_TURNS)
		return 1;

	/*
	 * All pages are pinned. Rather than spin, sleep until redo takes a
	 * buffer.
	 */
	empty_turns = 0;
	pg_atomic_write_u32(&cleaner->wake_below, NBuffers);
	return -1;
}

/*
 * Pages age only as redo goes on, so while it is idle we doze until
 * walspeed_cleaner_tick() rouses us. If we miss one tick, the next will do.
 */
static long
until_next_look_behind(void)
{
	static XLogRecPtr replayed;
	XLogRecPtr	before = replayed;

	replayed = GetXLogReplayRecPtr(NULL);
	if (replayed != before)
		return BEHIND_MS;
	walspeed_helper_doze();
	return -1;
}

void
walspeed_cleaner_begin(void)
{
	walspeed_report_own_errors(&walspeed_replay_stats->report);
}

/* The most urgent work comes first: redo stalls without memory or free buffers. */
long
walspeed_cleaner_work(void)
{
	int			target = reserve();
	int			low_water = target - target / 2;
	int			free_count = walspeed_pool_free_count();

	pg_atomic_write_u32(&cleaner->wake_below, 0);
	if (walspeed_prefault(NBuffers - free_count))
		return 0;
	if (free_count < target - target / 4)
		return refill(target - free_count);
	if (cleaner->write_behind && walspeed_write_behind(&hooks))
		return 0;

	/* Nothing else reports our writes to pg_stat_io before we exit. */
	pgstat_flush_io(true);
	pg_atomic_write_u32(&cleaner->wake_below, Max(low_water, NBuffers - walspeed_prefault_due()));
	return cleaner->write_behind ? until_next_look_behind() : -1;
}
