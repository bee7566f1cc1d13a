/*-------------------------------------------------------------------------
 *
 * sync_method.c
 *	  The ways to make a write durable, and their cost on a device.
 *
 *-------------------------------------------------------------------------
 */
#include "c.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/file_utils.h"
#include "common/int.h"
#include "walspeed/os/clock.h"
#include "walspeed/os/sync_method.h"

/* A method displaces a preferred one only if it is clearly faster. */
#define DISPLACE_PERCENT 80

const char *
walspeed_sync_name(WalspeedSync sync)
{
	static const char *const names[] = {
		[WALSPEED_SYNC_NONE] = "none",
		[WALSPEED_SYNC_FSYNC] = "fsync",
		[WALSPEED_SYNC_FDATASYNC] = "fdatasync",
		[WALSPEED_SYNC_OPEN_SYNC] = "open_sync",
		[WALSPEED_SYNC_OPEN_DATASYNC] = "open_datasync",
		[WALSPEED_SYNC_OPEN_DIRECT] = "open_direct",
		[WALSPEED_SYNC_MSYNC] = "msync",
		[WALSPEED_SYNC_CACHE_FLUSH] = "cache_flush",
	};

	return names[sync];
}

int
walspeed_method_open_flags(WalspeedMethod method)
{
	return O_RDWR | O_CLOEXEC |
		(method.direct ? O_DIRECT : 0) |
		(method.sync == WALSPEED_SYNC_OPEN_SYNC ? O_SYNC : 0) |
		(method.sync == WALSPEED_SYNC_OPEN_DATASYNC ? O_DSYNC : 0);
}

/*
 * The unit in which to write. Through the page cache, the kernel writes whole
 * pages back in any case.
 */
uint32
walspeed_method_block_size(WalspeedMethod method, const WalspeedDevice *device)
{
	return method.direct ? device->block_size : WALSPEED_DEFAULT_BLOCK_SIZE;
}

/*
 * Makes earlier writes durable, if the method did not do so as it wrote.
 * Returns 0, or -1 with errno set. The caller must not try again after a
 * failure, since the kernel may have dropped the data. An interrupted call has
 * not failed.
 */
int
walspeed_sync_flush(WalspeedSync sync, int fd)
{
	int			rc;

	if (!walspeed_sync_is_separate(sync))
		return 0;
	do
		rc = sync == WALSPEED_SYNC_FSYNC ? fsync(fd) : fdatasync(fd);
	while (rc != 0 && errno == EINTR);
	return rc;
}

static int
compare_samples(const void *a, const void *b)
{
	return pg_cmp_s64(*(const int64 *) a, *(const int64 *) b);
}

/* Sorts the samples. */
int64
walspeed_median(int64 *samples, int count)
{
	qsort(samples, count, sizeof(int64), compare_samples);
	return samples[count / 2];
}

/* Returns the time of one durable write of zeros, or -1 with errno set. */
int64
walspeed_method_time(const char *path, WalspeedMethod method, size_t size, off_t offset)
{
	int			fd = open(path, walspeed_method_open_flags(method));
	int64		start = walspeed_now_ns();
	int64		elapsed = -1;
	int			save_errno;

	if (fd < 0)
		return -1;
	if (pg_pwrite_zeros(fd, size, offset) >= 0 && walspeed_sync_flush(method.sync, fd) == 0)
		elapsed = walspeed_now_ns() - start;
	save_errno = errno;
	close(fd);
	errno = save_errno;
	return elapsed;
}

/*
 * The methods that may be chosen automatically, the preferred first.
 *
 * Direct methods come first, because only they overlap well. open_direct is not
 * a candidate: where it is safe, the kernel sends no flush for the others either.
 */
int
walspeed_methods_candidates(WalspeedTrial *trials, bool direct, bool buffered)
{
	int			count = 0;

	if (direct)
	{
		trials[count++].method = (WalspeedMethod)
		{
			WALSPEED_SYNC_FDATASYNC, true
		};
		trials[count++].method = (WalspeedMethod)
		{
			WALSPEED_SYNC_OPEN_DATASYNC, true
		};
	}
	if (buffered)
		trials[count++].method = (WalspeedMethod)
	{
		WALSPEED_SYNC_FDATASYNC, false
	};
	return count;
}

/*
 * Times small overwrites of the scratch file at "path", the methods taking
 * turns. No write is begun that is likely to end after the budget.
 *
 * Returns false with errno set on failure; ETIME means that the device is too
 * slow for one whole round.
 */
bool
walspeed_methods_measure(const char *path, const WalspeedDevice *device,
						 WalspeedTrial *trials, int ntrials, int64 budget_ns)
{
	const WalspeedMethod fill = {WALSPEED_SYNC_FDATASYNC, trials[0].method.direct};
	int64		deadline = walspeed_now_ns() + budget_ns;
	int64		samples[WALSPEED_MAX_TRIALS][WALSPEED_TRIAL_ROUNDS];
	int64		last = walspeed_method_time(path, fill, ntrials * WALSPEED_TRIAL_BYTES, 0);
	int			taken = 0;
	int			rounds;

	Assert(ntrials <= WALSPEED_MAX_TRIALS);
	for (; last >= 0 && taken < WALSPEED_TRIAL_ROUNDS * ntrials && walspeed_now_ns() + last < deadline; taken++)
	{
		int			i = taken % ntrials;
		WalspeedMethod method = trials[i].method;

		last = walspeed_method_time(path, method, walspeed_method_block_size(method, device), i * WALSPEED_TRIAL_BYTES);
		samples[i][taken / ntrials] = last;
	}
	if (last < 0)
		return false;
	rounds = taken / ntrials;
	if (rounds == 0)
	{
		errno = ETIME;
		return false;
	}

	for (int i = 0; i < ntrials; i++)
		trials[i].latency_ns = walspeed_median(samples[i], rounds);
	return true;
}

/* Which of the measured candidates to use. */
int
walspeed_methods_best(const WalspeedTrial *trials, int ntrials)
{
	int			best = 0;

	for (int i = 1; i < ntrials; i++)
		if (trials[i].latency_ns * 100 < trials[best].latency_ns * DISPLACE_PERCENT)
			best = i;
	return best;
}
