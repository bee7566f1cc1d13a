/*-------------------------------------------------------------------------
 *
 * behind.c
 *	  Leaves the end-of-recovery checkpoint little to write.
 *
 * During redo, the cleaner writes pages that WAL has left alone for a while. It
 * backs off if they turn out to be changed again. When redo has ended, the startup
 * process writes the rest, which it can combine and the checkpointer cannot.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlogrecovery.h"
#include "postmaster/startup.h"
#include "walspeed/replay/stats.h"
#include "walspeed/replay/writes/behind.h"
#include "walspeed/replay/writes/dirty.h"

/* Pages listed and sorted together. */
#define BEHIND_LIST 4096
#define REST_LIST (256 * 1024)

/* Pages written between looks at more urgent work. */
#define BEHIND_STEP 256
#define REST_STEP 4096

#define FIRST_AGE ((uint64) 16 * 1024 * 1024)

/* Pages of the last pass that are remembered, to see whether it was in vain. */
#define SAMPLES 128

static WalspeedPage list[BEHIND_LIST];
static int	listed;
static int	done;

/* A pass begins after each "age" bytes of WAL, and takes pages as old as that. */
static uint64 age = FIRST_AGE;
static XLogRecPtr pass_lsn;
static int	next_buffer = INT_MAX;
static bool on_trial;			/* this pass writes only a sample */

static WalspeedPage samples[SAMPLES];
static int	sampled;

static bool
last_pass_was_in_vain(void)
{
	int			count = Min(sampled, SAMPLES);
	int			dirty = 0;

	for (int i = 0; i < count; i++)
	{
		BufferDesc *desc = GetBufferDescriptor(samples[i].buffer - 1);

		dirty += BufferTagsEqual(&desc->tag, &samples[i].tag) &&
			(pg_atomic_read_u32(&desc->state) & BM_DIRTY);
	}
	return dirty * 4 > count;
}

static bool
begin_pass(void)
{
	XLogRecPtr	now = GetXLogReplayRecPtr(NULL);

	if (pass_lsn == InvalidXLogRecPtr)
		pass_lsn = now;

	/* Looking at every buffer must not cost more than the WAL in between. */
	if (now - pass_lsn < Max(age, (uint64) NBuffers * 64))
		return false;

	/* Start small, and write all that is due only once it is seen to pay. */
	on_trial = sampled == 0 || last_pass_was_in_vain();
	if (on_trial && sampled > 0)
		age *= 2;
	sampled = 0;
	pass_lsn = now;
	next_buffer = 0;
	return true;
}

/* Does one step, in the cleaner. Returns false if there is nothing to do. */
bool
walspeed_write_behind(void)
{
	int			step;

	if (done == listed)
	{
		if (next_buffer >= NBuffers && !begin_pass())
			return false;
		listed = walspeed_dirty_collect(list, BEHIND_LIST, &next_buffer, Max(pass_lsn, age + 1) - age);
		done = 0;

		/* A fair sample is spread over the list. */
		for (int i = 0; i < listed; i += Max(listed / SAMPLES, 1))
			samples[sampled++ % SAMPLES] = list[i];
		if (on_trial)
		{
			listed = Min(sampled, SAMPLES);
			memcpy(list, samples, listed * sizeof(WalspeedPage));
			next_buffer = NBuffers;
		}
		walspeed_dirty_sort(list, listed);
	}

	step = Min(listed - done, BEHIND_STEP);
	walspeed_replay_count(WALSPEED_REPLAY_WRITTEN_BEHIND, walspeed_dirty_write(&list[done], step, true));
	done += step;
	return true;
}

/* In the startup process. The checkpoint writes whatever this finds busy. */
void
walspeed_write_rest(void)
{
	int			capacity = Min(NBuffers, REST_LIST);
	WalspeedPage *pages = palloc_array(WalspeedPage, capacity);

	for (int next = 0; next < NBuffers;)
	{
		int			count = walspeed_dirty_collect(pages, capacity, &next, InvalidXLogRecPtr);

		walspeed_dirty_sort(pages, count);
		for (int i = 0; i < count; i += REST_STEP)
		{
			walspeed_replay_count(WALSPEED_REPLAY_WRITTEN_AT_END,
								  walspeed_dirty_write(&pages[i], Min(count - i, REST_STEP), true));
			ProcessStartupProcInterrupts();
		}
	}
	pfree(pages);
}
