/*
 * simdisk: an in-memory disk with latency, a write cache and a power switch.
 *
 * A FUSE file system of two files.  "image" is the disk, to be put behind a
 * loop device in direct I/O mode.  Reading "control" gives the counters, and
 * writing to it runs a command: "cut SEED [AFTER]", "on", "fail-flush",
 * "fail-reads OFFSET LENGTH", "stall MICROSECONDS WRITES", "cap IOPS MBPS" or
 * "reset".
 *
 * One thread does everything.  A request waits in a queue until it is due and
 * takes effect only then, so any number of requests overlap.  The write cache
 * is an undo log: a completed write trades its data for the bytes it replaced,
 * and keeps those until a flush covers it.
 */
#define _GNU_SOURCE
#define FUSE_USE_VERSION 35

#include <err.h>
#include <errno.h>
#include <fuse_lowlevel.h>
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <time.h>

#define CACHE_BYTES (256 << 20) /* beyond this the oldest writes become durable */
#define NS_PER_S 1000000000
#define ATTR_TIMEOUT_S 1e9
#define BURST_NS (NS_PER_S / 20) /* how much unused allowance a cap saves up */
#define OPERATION_BYTES (256 << 10) /* a larger request counts as several */

enum { ROOT = FUSE_ROOT_ID, IMAGE, CONTROL };
enum kind { READ, WRITE, FLUSH, KINDS };

struct io {
	TAILQ_ENTRY(io) link;
	fuse_req_t req;
	enum kind kind;
	int64_t arrived, due; /* ns */
	size_t offset, length;
	char data[]; /* a write's new bytes, or its old ones while it is cached */
};
TAILQ_HEAD(queue, io);

static struct config {
	unsigned long size;
	unsigned sector, latency_us[KINDS], jitter_us, iops, mbps;
	int volatile_cache;
} config = {.sector = 512};

static struct counters {
	uint64_t requests[KINDS], bytes[KINDS], max_in_flight;
} counters;

static char *image;
static struct queue pending = TAILQ_HEAD_INITIALIZER(pending); /* by due time */
static struct queue cached = TAILQ_HEAD_INITIALIZER(cached);   /* by completion */
static uint64_t in_flight, cached_bytes;
static bool powered = true, fail_next_flush;
static uint64_t cut_countdown, cut_seed; /* writes and flushes until a delayed cut; 0 for none */
static uint64_t bad_offset, bad_length;  /* unreadable until one write covers all of it */
static uint64_t stall_us, stall_writes;  /* so many more writes take that much longer */

/* ---- The disk ---- */

static int64_t now(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return (int64_t)t.tv_sec * NS_PER_S + t.tv_nsec;
}

/* A number below `bound` (splitmix64). */
static uint64_t draw(uint64_t *state, uint64_t bound)
{
	uint64_t z = *state += 0x9e3779b97f4a7c15;

	z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
	z = (z ^ z >> 27) * 0x94d049bb133111eb;
	return (z ^ z >> 31) % bound;
}

/* Exchange a write's bytes with the image's: once applies it, twice undoes it. */
static void exchange(struct io *io)
{
	char *restrict a = image + io->offset, *restrict b = io->data;

	for (size_t n = io->length; n > 0; n--) {
		char byte = *a;

		*a++ = *b;
		*b++ = byte;
	}
}

/* Make durable the writes that completed by `time`, and any that overflow. */
static void destage(int64_t time)
{
	struct io *io;

	while ((io = TAILQ_FIRST(&cached)) && (io->due <= time || cached_bytes > CACHE_BYTES)) {
		TAILQ_REMOVE(&cached, io, link);
		cached_bytes -= io->length;
		free(io);
	}
}

/* When a request may start under a cap of `rate` units a second, or 0 for no cap. */
static int64_t admit(int64_t *spent_until, int64_t arrived, uint64_t units, uint64_t rate)
{
	if (!rate)
		return arrived;
	*spent_until = MAX(*spent_until, arrived - BURST_NS) + (int64_t)(units * NS_PER_S / rate);
	return MAX(*spent_until, arrived);
}

static void cut_power(uint64_t seed);

static void submit(fuse_req_t req, enum kind kind, size_t offset, size_t length, const char *data)
{
	static uint64_t jitter;
	static int64_t operations_until, bytes_until;
	struct io *io, *before;
	int64_t by_operations, by_bytes;

	if (!powered || offset + length > config.size) {
		fuse_reply_err(req, EIO);
		return;
	}
	if (!(io = malloc(sizeof *io + (data ? length : 0))))
		err(1, "malloc");
	*io = (struct io){.req = req, .kind = kind, .arrived = now(), .offset = offset, .length = length};
	by_operations = admit(&operations_until, io->arrived, howmany(length, OPERATION_BYTES), config.iops);
	by_bytes = admit(&bytes_until, io->arrived, length, (uint64_t)config.mbps << 20);
	io->due = MAX(by_operations, by_bytes) +
		  1000 * (config.latency_us[kind] + draw(&jitter, config.jitter_us + 1ULL));
	if (kind == WRITE && stall_writes) {
		stall_writes--;
		io->due += 1000 * stall_us;
	}
	if (data)
		memcpy(io->data, data, length);

	TAILQ_FOREACH_REVERSE(before, &pending, queue, link)
		if (before->due <= io->due)
			break;
	if (before)
		TAILQ_INSERT_AFTER(&pending, before, io, link);
	else
		TAILQ_INSERT_HEAD(&pending, io, link);

	counters.requests[kind]++;
	counters.bytes[kind] += length;
	if (++in_flight > counters.max_in_flight)
		counters.max_in_flight = in_flight;

	if (kind != READ && cut_countdown && --cut_countdown == 0)
		cut_power(cut_seed);
}

static void complete(struct io *io)
{
	TAILQ_REMOVE(&pending, io, link);
	in_flight--;

	if (io->kind == READ) {
		if (bad_length && io->offset < bad_offset + bad_length &&
		    bad_offset < io->offset + io->length)
			fuse_reply_err(io->req, EIO);
		else
			fuse_reply_buf(io->req, image + io->offset, io->length);
	} else if (io->kind == FLUSH) {
		/* A flush owes nothing to writes that completed after it arrived. */
		fuse_reply_err(io->req, fail_next_flush ? EIO : 0);
		if (!fail_next_flush)
			destage(io->arrived);
		fail_next_flush = false;
	} else {
		fuse_reply_write(io->req, io->length);
		if (io->offset <= bad_offset && bad_offset + bad_length <= io->offset + io->length)
			bad_length = 0;
		exchange(io);
		TAILQ_INSERT_TAIL(&cached, io, link);
		cached_bytes += io->length;
		destage(config.volatile_cache ? 0 : INT64_MAX);
		return;
	}
	free(io);
}

/* btrfs cannot be mounted with a torn superblock, which is no fault of a server's. */
static bool is_btrfs_superblock(const struct io *io)
{
	return io->length == 4096 && !memcmp(io->data + 64, "_BHRfS_M", 8);
}

/*
 * Keep none, half or all of a write's sectors.  A coin toss per sector alone
 * would almost never leave a later write whole with an earlier one missing.
 */
static void tear(const struct io *io, uint64_t *seed)
{
	uint64_t halves = draw(seed, 3);
	size_t unit = is_btrfs_superblock(io) ? io->length : config.sector;

	for (size_t at = 0; at + unit <= io->length; at += unit)
		if (draw(seed, 2) < halves)
			memcpy(image + io->offset + at, io->data + at, unit);
}

static void cut_power(uint64_t seed)
{
	struct io *io;

	TAILQ_FOREACH_REVERSE(io, &cached, queue, link)
		exchange(io);
	TAILQ_FOREACH(io, &cached, link)
		tear(io, &seed);
	destage(INT64_MAX);

	while ((io = TAILQ_FIRST(&pending))) {
		TAILQ_REMOVE(&pending, io, link);
		if (io->kind == WRITE)
			tear(io, &seed);
		fuse_reply_err(io->req, EIO);
		free(io);
	}
	in_flight = cut_countdown = 0;
	powered = fail_next_flush = false;
}

/* ---- The control file ---- */

static bool run_command(const char *text, size_t length)
{
	char line[64] = "";
	uint64_t seed, after, offset, bytes, us, writes;
	unsigned iops, mbps;

	memcpy(line, text, length < sizeof line ? length : sizeof line - 1);
	line[strcspn(line, "\n")] = '\0';

	if (sscanf(line, "cut %" SCNu64 " %" SCNu64, &seed, &after) == 2 && after > 0)
		cut_seed = seed, cut_countdown = after;
	else if (sscanf(line, "cut %" SCNu64, &seed) == 1)
		cut_power(seed);
	else if (!strcmp(line, "on"))
		powered = true, cut_countdown = 0;
	else if (sscanf(line, "fail-reads %" SCNu64 " %" SCNu64, &offset, &bytes) == 2)
		bad_offset = offset, bad_length = bytes;
	else if (sscanf(line, "stall %" SCNu64 " %" SCNu64, &us, &writes) == 2 && us <= UINT32_MAX)
		stall_us = us, stall_writes = writes;
	else if (sscanf(line, "cap %u %u", &iops, &mbps) == 2)
		config.iops = iops, config.mbps = mbps;
	else if (!strcmp(line, "fail-flush") && config.volatile_cache)
		fail_next_flush = true;
	else if (!strcmp(line, "reset"))
		counters = (struct counters){.max_in_flight = in_flight};
	else
		return false;
	return true;
}

static void reply_counters(fuse_req_t req, size_t offset, size_t length)
{
	static char text[512]; /* one snapshot, however it is read */

	if (offset == 0)
		snprintf(text, sizeof text,
			 "powered %d\nreads %" PRIu64 "\nwrites %" PRIu64 "\nflushes %" PRIu64
			 "\nbytes_read %" PRIu64 "\nbytes_written %" PRIu64
			 "\nbytes_unflushed %" PRIu64 "\nmax_in_flight %" PRIu64 "\n",
			 powered, counters.requests[READ], counters.requests[WRITE],
			 counters.requests[FLUSH], counters.bytes[READ], counters.bytes[WRITE],
			 cached_bytes, counters.max_in_flight);

	const char *rest = text + strnlen(text, offset);

	fuse_reply_buf(req, rest, strnlen(rest, length));
}

/* ---- The file system ---- */

static struct stat attributes(fuse_ino_t ino)
{
	return (struct stat){
		.st_ino = ino,
		.st_mode = ino == ROOT ? S_IFDIR | 0700 : S_IFREG | 0600,
		.st_nlink = 1,
		.st_size = ino == IMAGE ? config.size : 0,
	};
}

static void fs_init(void *unused, struct fuse_conn_info *conn)
{
	conn->want |= FUSE_CAP_ASYNC_DIO;
	conn->max_background = conn->congestion_threshold = 1024;
}

static void fs_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	fuse_ino_t ino = !strcmp(name, "image") ? IMAGE : !strcmp(name, "control") ? CONTROL : 0;

	/* Inode 0 means "no such file". */
	fuse_reply_entry(req, &(struct fuse_entry_param){
		.ino = ino,
		.attr = attributes(ino),
		.attr_timeout = ATTR_TIMEOUT_S,
		.entry_timeout = ATTR_TIMEOUT_S,
	});
}

static void fs_getattr(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *file)
{
	struct stat st = attributes(ino);

	fuse_reply_attr(req, &st, ATTR_TIMEOUT_S);
}

static void fs_open(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *file)
{
	file->direct_io = 1;
	fuse_reply_open(req, file);
}

static void fs_read(fuse_req_t req, fuse_ino_t ino, size_t length, off_t offset,
		    struct fuse_file_info *file)
{
	if (ino == IMAGE)
		submit(req, READ, offset, length, NULL);
	else
		reply_counters(req, offset, length);
}

static void fs_write(fuse_req_t req, fuse_ino_t ino, const char *data, size_t length, off_t offset,
		     struct fuse_file_info *file)
{
	if (ino == IMAGE)
		submit(req, WRITE, offset, length, data);
	else if (run_command(data, length))
		fuse_reply_write(req, length);
	else
		fuse_reply_err(req, EINVAL);
}

static void fs_fsync(fuse_req_t req, fuse_ino_t ino, int datasync, struct fuse_file_info *file)
{
	if (ino == IMAGE)
		submit(req, FLUSH, 0, 0, NULL);
	else
		fuse_reply_err(req, 0);
}

/* Accept requests and complete them as they fall due, until unmounted. */
static void serve(struct fuse_session *session)
{
	struct pollfd kernel = {.fd = fuse_session_fd(session), .events = POLLIN};
	struct fuse_buf buffer = {0};

	while (!fuse_session_exited(session)) {
		struct io *next = TAILQ_FIRST(&pending);
		int64_t wait = next ? next->due - now() : 0;
		struct timespec timeout = {wait / NS_PER_S, wait % NS_PER_S};

		if (next && wait <= 0)
			complete(next);
		else if (ppoll(&kernel, 1, next ? &timeout : NULL, NULL) > 0 &&
			 fuse_session_receive_buf(session, &buffer) > 0)
			fuse_session_process_buf(session, &buffer);
	}
	free(buffer.mem);
}

int main(int argc, char **argv)
{
#define OPTION(pattern, field) {pattern, offsetof(struct config, field), 1}
	static const struct fuse_opt options[] = {
		OPTION("size=%lu", size),
		OPTION("sector=%u", sector),
		OPTION("read_us=%u", latency_us[READ]),
		OPTION("write_us=%u", latency_us[WRITE]),
		OPTION("flush_us=%u", latency_us[FLUSH]),
		OPTION("jitter_us=%u", jitter_us),
		OPTION("iops=%u", iops),
		OPTION("mbps=%u", mbps),
		OPTION("volatile", volatile_cache),
		FUSE_OPT_END,
	};
	static const struct fuse_lowlevel_ops operations = {
		.init = fs_init, .lookup = fs_lookup, .getattr = fs_getattr, .open = fs_open,
		.read = fs_read, .write = fs_write, .fsync = fs_fsync,
	};
	struct fuse_args args = FUSE_ARGS_INIT(argc, argv);
	struct fuse_cmdline_opts command;
	struct fuse_session *session;

	if (fuse_opt_parse(&args, &config, options, NULL) || fuse_parse_cmdline(&args, &command) ||
	    !command.mountpoint || !config.size || !config.sector)
		errx(2, "usage: [-f] -o size=BYTES[,sector=BYTES][,{read,write,flush,jitter}_us=N]"
			"[,iops=N][,mbps=N][,volatile] MOUNTPOINT");

	image = mmap(NULL, config.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (image == MAP_FAILED)
		err(1, "cannot allocate %lu bytes", config.size);

	session = fuse_session_new(&args, &operations, sizeof operations, NULL);
	if (!session || fuse_set_signal_handlers(session) ||
	    fuse_session_mount(session, command.mountpoint) || fuse_daemonize(command.foreground))
		return 1;

	/* Best effort: a disk waits neither for memory nor for a busy processor. */
	madvise(image, config.size, MADV_HUGEPAGE);
	mlock(image, config.size);
	prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0);
	prctl(PR_SET_TIMERSLACK, 1, 0, 0, 0);
	sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1});

	serve(session);
	fuse_session_unmount(session);
	fuse_session_destroy(session);
	return 0;
}
