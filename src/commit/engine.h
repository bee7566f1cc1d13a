/*-------------------------------------------------------------------------
 *
 * engine.h
 *	  The interface between PostgreSQL's WAL code and a commit engine.
 *
 * PostgreSQL keeps reserving WAL and copying it into its buffers. An engine
 * takes it from there to durable storage. Until it is armed, at the end of
 * recovery, and always in single-user mode, PostgreSQL's own code does that.
 *
 * An engine must keep four rules:
 *
 * 1. It publishes only a durable prefix of WAL, through
 *    walspeed_xlog_publish(). Recovery stops at the first hole, so a commit
 *    whose own record is durable is still lost if any earlier byte is not.
 * 2. It calls walspeed_xlog_finish_segment() for each segment, in order, once
 *    the file is complete and durable, and before a checkpoint can end after
 *    it. Any sooner, and the archiver could copy an incomplete file. Any
 *    later, and the segment could be recycled before it is marked for
 *    archiving.
 * 3. It puts no WAL into a file more than WALSPEED_MAX_WRITE_AHEAD past what
 *    it has published. After a crash, such WAL may lie beyond a hole. If the
 *    next start did not erase it, a later recovery could run into it and bring
 *    back a transaction that had been discarded.
 * 4. It PANICs on a failed write or flush, and never publishes past it. Linux
 *    may drop the data when it reports the failure, so a second try could
 *    succeed with nothing written.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_ENGINE_H
#define WALSPEED_ENGINE_H

#include "access/xlogdefs.h"
#include "walspeed/commit/tuning/tuning_policy.h"
#include "walspeed/core/shmem.h"
#include "walspeed/os/sync_method.h"

/*
 * How far past the end of WAL a crash can leave records, and so how far the
 * next start erases. That start may be another release's: never lower this.
 */
#define WALSPEED_MAX_WRITE_AHEAD (16 * 1024 * 1024)

/*
 * How much of other clients' later WAL a commit takes along. That saves them a
 * write, but a bulk load's would make the commit slow.
 */
#define WALSPEED_RIDE_ALONG_BYTES (32 * 1024)

/* Durable WAL that is not in its segments yet. */
typedef struct WalspeedBacklog
{
	XLogRecPtr	drained;		/* where it starts */
	uint64		used;			/* bytes of storage */
	uint64		capacity;
} WalspeedBacklog;

/*
 * For an engine that makes a standby's WAL durable, in place of the fsync of
 * its WAL receiver. Only that process calls these, and they PANIC on failure.
 * A "stream" is WAL of one timeline, with no gap.
 */
typedef struct WalspeedReceiver
{
	/* WAL has been written to a segment. "fd" stays open until closing(). */
	void		(*wrote) (int fd, const char *wal, Size size, XLogRecPtr at, TimeLineID tli);

	/*
	 * Starts what was written on its way, and need not wait for it. Returns a
	 * position before which all of the stream is durable, and which ends a
	 * record or a page. An invalid one leaves the sync to the caller.
	 * "reached" is the caller's flush position.
	 *
	 * "early" is WAL that follows what was written, and that the primary has
	 * not confirmed. Making it durable now saves time when it is written. The
	 * position returned never passes what was written, and after a crash the
	 * engine must not let such WAL pass for confirmed.
	 */
	XLogRecPtr	(*flush) (XLogRecPtr reached, const char *early, Size size);

	/*
	 * The milliseconds until flush() is due although nothing has happened, or
	 * LONG_MAX.
	 */
	long		(*due_ms) (void);

	/* Has it failed to take this stream over? */
	bool		(*has_declined) (void);

	/*
	 * A descriptor, always the same one, that becomes readable when flush()
	 * would get further. It is -1 while nothing is on its way.
	 */
	int			(*event_fd) (void);

	/*
	 * The segment is about to be closed, or the stream has ended. The next
	 * flush() covers all that was written, and leaves none of it to depend on
	 * the engine's storage.
	 */
	void		(*closing) (void);
	void		(*stopping) (void);
} WalspeedReceiver;

typedef struct WalspeedEngine
{
	const char *name;
	bool		delays_commits; /* applies commit_delay itself */
	bool		announces_claims;	/* and writes each whole or not at all;
									 * see stream/claims.c */

	/* Its shared memory, which exists only if the engine is chosen. */
	const WalspeedShmem *const *shmem;

	/*
	 * In the postmaster, before that memory is set up, and again after a
	 * crash. It finds out how to write to the storage, or refuses to start.
	 */
	void		(*examine) (void);

	/*
	 * How it writes: in words for the log, called by the startup process, and
	 * as the method under the calling process's settings, trials aside.
	 */
	const char *(*describe) (void);
	WalspeedMethod (*method) (uint32 *block_size);

	/* Returns why wal_sync_method = open_direct cannot be used, or NULL. */
	const char *(*refuse_open_direct) (void);

	/*
	 * Both NULL unless it follows the tuner on a block device. They return
	 * the choices that the calling process's settings leave to the tuner, and
	 * why overlap is not among them, or NULL.
	 */
				WalspeedPlan(*open_choices) (void);
	const char *(*refuse_overlap) (void);

	/*
	 * In the startup process, at the end of recovery. All WAL is durable up
	 * to "end", and nobody is writing. Returns NULL, or why the engine cannot
	 * take over. It must then have left nothing behind.
	 */
	const char *(*arm) (XLogRecPtr end, TimeLineID tli);

	/*
	 * These run in any process, in a critical section. Either may go as far
	 * as "ready", below which all insertions have finished.
	 *
	 * flush returns once WAL up to "upto" is durable and published.
	 *
	 * write returns once the buffers of that WAL can be reused, and says
	 * whether the caller did any writing. Its caller may hold an insertion
	 * lock, so it must not wait for anyone who may be waiting for an
	 * insertion, or the two would deadlock.
	 */
	void		(*flush) (XLogRecPtr upto, XLogRecPtr ready);
	bool		(*write) (XLogRecPtr upto, XLogRecPtr ready);

	/* The rest may be NULL. */

	/* In the startup process, before recovery. */
	void		(*startup) (void);

	/* Each round of the WAL writer starts with this, in a critical section. */
	void		(*background) (void);

	/*
	 * The worker's job. Returns the milliseconds until more is due, or
	 * LONG_MAX if that takes more WAL.
	 */
	long		(*work) (void);

	/* Gets this process ready for coming WAL, at a moment when it has time. */
	void		(*look_ahead) (void);

	/* Replaces the WAL buffers. The caller holds an insertion lock. */
	char	   *(*insert_ptr) (XLogRecPtr ptr);

	/*
	 * For an engine that puts WAL in its segments later. fill_files makes
	 * flushed WAL readable there, and sync_files makes it all durable there.
	 * disarm does that for good, when only the shutdown checkpoint is to
	 * come. backlog returns false if the engine is holding no WAL.
	 */
	void		(*fill_files) (XLogRecPtr upto);
	void		(*sync_files) (void);
	void		(*disarm) (void);
	bool		(*backlog) (WalspeedBacklog *backlog);

	/* Its part on a standby. */
	const WalspeedReceiver *receiver;
} WalspeedEngine;

/*
 * The chosen engine, or NULL for PostgreSQL's own code. choice.c sets it in
 * the postmaster, and other processes inherit it.
 */
extern const WalspeedEngine *walspeed_engine;

extern const WalspeedShmem walspeed_engine_shmem;

extern bool walspeed_engine_has_declined(void);
extern bool walspeed_engine_is_committing(void);
extern int	walspeed_engine_commit_delay(void);
extern bool walspeed_engine_bypasses_cache(void);
extern void walspeed_engine_wake_walwriter(void);

#endif							/* WALSPEED_ENGINE_H */
