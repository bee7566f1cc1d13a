/*-------------------------------------------------------------------------
 *
 * writer.c
 *	  One durable write of buffered WAL to its segment.
 *
 * A process flushes only what it has itself written, through a descriptor that
 * was open before the write. Linux reports a write-back error once to each
 * such descriptor, so no other process's flush can swallow it. Any failure is
 * a PANIC, so that the batch never retires.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "common/file_utils.h"
#include "storage/fd.h"
#include "walspeed/commit/disk/writer.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/method.h"
#include "walspeed/commit/segments/segment.h"
#include "walspeed/commit/xlog_access.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/injection.h"
#include "walspeed/core/stats.h"
#include "walspeed/core/wal_io.h"
#include "walspeed/os/clock.h"

/* The segment that this process wrote last. */
static struct
{
	int			fd;
	TimeLineID	tli;
	XLogSegNo	segno;
	WalspeedMethod method;
	WalspeedSync sync;			/* what this file needs, which may be more */
}			file = {.fd = -1};

pg_noreturn static void
fail(const char *action)
{
	int			save_errno = errno;
	char		name[MAXFNAMELEN];

	XLogFileName(name, file.tli, file.segno, wal_segment_size);
	errno = save_errno;
	ereport(PANIC,
			errcode_for_file_access(),
			errmsg("could not %s WAL file \"%s\": %m", action, name),
			errhint("Check the storage that holds \"%s\".", XLOGDIR));
}

static void
flush_file(WalspeedSync sync)
{
	/*
	 * Never retried: the kernel may have dropped the data, and would report
	 * success.
	 */
	if (walspeed_sync_flush(sync, file.fd) != 0)
		fail(walspeed_sync_name(sync));
}

/*
 * Closes this process's segment. All that it wrote there is already durable.
 */
static void
close_file(void)
{
	/* As in stock: nobody is going to read it. */
	if (!file.method.direct && !XLogIsNeeded())
		(void) posix_fadvise(file.fd, 0, 0, POSIX_FADV_DONTNEED);
	if (close(file.fd) != 0)
		fail("close");
	file.fd = -1;
	ReleaseExternalFD();
}

static void
open_file(const WalspeedWrite *write)
{
	XLogSegNo	segno = write->from / wal_segment_size;
	WalspeedMethod method = write->method;

	if (file.fd >= 0 && file.segno == segno && walspeed_method_equal(file.method, method))
		return;
	if (file.fd >= 0)
		close_file();
	walspeed_xlog_close_stock_file();

	file.tli = write->tli;
	file.segno = segno;
	file.method = method;
	if (WALSPEED_FAULT(NO_FLUSH))
		method.sync = WALSPEED_SYNC_NONE;
	file.sync = method.sync;
	file.fd = walspeed_segment_open(segno, file.tli, walspeed_method_open_flags(method));
	ReserveExternalFD();

	/*
	 * O_DIRECT alone persists no metadata. A sparse or preallocated segment,
	 * from a restore or from wal_init_zero = off, needs a flush for each
	 * write. Any other needs one now, in case its blocks were only just
	 * mapped.
	 */
	if (file.sync == WALSPEED_SYNC_OPEN_DIRECT)
	{
		if (walspeed_file_overwrites_in_place(file.fd, wal_segment_size))
			flush_file(WALSPEED_SYNC_FDATASYNC);
		else
			file.sync = WALSPEED_SYNC_FDATASYNC;
	}
}

/*
 * Lists the memory that the write takes its bytes from, and returns the number
 * of pieces: up to two in the WAL buffers, which wrap, then the last block,
 * and zeros.
 */
static int
gather(const WalspeedWrite *write, struct iovec *iov)
{
	static pg_attribute_aligned(XLOG_BLCKSZ) char last_block[XLOG_BLCKSZ];
	static pg_attribute_aligned(XLOG_BLCKSZ) char zeros[WALSPEED_MAX_ZERO_BYTES + XLOG_BLCKSZ];
	XLogRecPtr	whole_upto = walspeed_round_down(write->wal_end, write->block_size);
	XLogRecPtr	at = write->from;
	Size		contiguous;
	int			count = 0;

	while (at < whole_upto)
	{
		iov[count].iov_base = walspeed_xlog_buffer(at, &contiguous);
		iov[count].iov_len = Min(contiguous, whole_upto - at);
		at += iov[count++].iov_len;
	}

	/*
	 * Inserters are still filling the last block, so write a copy. If it
	 * changed during a direct write, a checksumming file system or device
	 * would find it corrupt.
	 */
	if (at < write->wal_end)
	{
		Size		used = write->wal_end - at;

		memcpy(last_block, walspeed_xlog_buffer(at, &contiguous), used);
		memset(last_block + used, 0, write->block_size - used);
		iov[count].iov_base = last_block;
		iov[count++].iov_len = write->block_size;
		at += write->block_size;
	}

	Assert(write->upto - at <= sizeof(zeros));
	if (at < write->upto)
	{
		iov[count].iov_base = zeros;
		iov[count++].iov_len = write->upto - at;
	}
	return count;
}

void
walspeed_writer_write(const WalspeedWrite *write)
{
	struct iovec pieces[4];
	struct iovec *iov = pieces;
	int			count = gather(write, iov);
	off_t		offset = XLogSegmentOffset(write->from, wal_segment_size);
	int64		began_ns;
	WalspeedWalIo io;

	Assert(count <= lengthof(pieces));
	Assert(write->from / wal_segment_size == (write->upto - 1) / wal_segment_size);
	WALSPEED_INJECTION_WAIT("oldest-wal-before-write", !write->overlapped);

	open_file(write);
	walspeed_method_begin_write();
	began_ns = walspeed_now_ns();
	io = walspeed_wal_io_begin(write->method);

	while (count > 0)
	{
		ssize_t		written;

		errno = ENOSPC;			/* if nothing is written and no reason given */
		written = pg_pwritev(file.fd, iov, count, offset);
		if (written <= 0 && errno == EINTR)
			continue;
		if (written <= 0)
			fail("write to");

		offset += written;
		count = compute_remaining_iovec(iov, iov, count, written);
	}

	walspeed_wal_io_written(&io, write->upto - write->from);
	if (walspeed_sync_is_separate(file.sync))
		flush_file(file.sync);
	walspeed_wal_io_end(&io);
	walspeed_method_end_write();
	walspeed_count_write(began_ns, write->upto - write->from);
}

/* An open descriptor would keep a removed segment's space. */
void
walspeed_writer_close_finished(void)
{
	if (file.fd >= 0 && file.segno < walspeed_xlog_flushed() / wal_segment_size)
		close_file();
}
