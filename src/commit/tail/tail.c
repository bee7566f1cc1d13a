/*-------------------------------------------------------------------------
 *
 * tail.c
 *	  The unconfirmed WAL that a standby finds in its ring after a crash.
 *
 * With early WAL, a standby makes WAL durable before the primary has, and
 * reports it once the primary confirms it. It does not record that confirmation
 * first, or the two flushes would be in series again. So after a crash, its ring
 * ends in a "tail" that is one of two things: commits that were acknowledged,
 * or WAL that the primary has lost and will write differently. It may be neither
 * replayed nor thrown away until that is settled.
 *
 *   HELD     kept in a file, outside pg_wal. Recovery goes on without it.
 *   ADOPTED  recovery was about to end, so the next timeline has been begun
 *            with the tail. Recovery follows it there like any standby, and
 *            this server can only go on to be promoted.
 *
 *   HELD -> NONE       pg_wal durably has the truth about those positions
 *   HELD -> ADOPTED -> NONE, just before the server opens
 *
 * Both states are on disk, and outlast a crash.
 *
 *   tail_file.c  the file, which pg_walspeed reads too
 *   splice.c     comparing it with pg_wal, and beginning a timeline with it
 *   rivals.c     what another server's promotion means for it
 *
 * docs/internals/tail.md has the design.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>

#include "access/timeline.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogrecovery.h"
#include "miscadmin.h"
#include "replication/walreceiver.h"
#include "storage/fd.h"
#include "storage/latch.h"
#include "utils/wait_event.h"
#include "walspeed/commit/lsn.h"
#include "walspeed/commit/stale/salvage.h"
#include "walspeed/commit/tail/rivals.h"
#include "walspeed/commit/tail/splice.h"
#include "walspeed/commit/tail/tail.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/injection.h"
#include "walspeed/os/file.h"
#include "walspeed/seams.h"

/* How often a WAL sender looks whether a promotion has ended. */
#define PROMOTION_POLL_MS 10

/* Only the startup process writes these. */
typedef struct TailShared
{
	pg_atomic_uint64 bytes;		/* zero unless HELD or ADOPTED */
	pg_atomic_uint64 end;		/* likewise */
	pg_atomic_uint32 adopted;	/* stays set, as recovery outlasts ADOPTED */
} TailShared;

static TailShared *shared;

/* The startup process's. Its "wal" is NULL in state NONE. */
static WalspeedTail tail;
static bool has_no_record;		/* adoption found only a part of one */
static bool seeks_rival;		/* in the archive, at this moment */
static WalspeedRingProblem problem;

static void
init_shmem(void *memory)
{
	shared = memory;
	pg_atomic_init_u64(&shared->bytes, 0);
	pg_atomic_init_u64(&shared->end, InvalidXLogRecPtr);
	pg_atomic_init_u32(&shared->adopted, false);
}

const WalspeedShmem walspeed_tail_shmem = {
	.name = "walspeed tail",
	.size = sizeof(TailShared),
	.init = init_shmem,
};

static void
require(bool ok)
{
	if (!ok)
		walspeed_ring_raise(FATAL, &problem);
}

static bool
is_held(void)
{
	return tail.wal != NULL && !tail.adopted;
}

static void
publish(void)
{
	if (tail.adopted)
		pg_atomic_write_membarrier_u32(&shared->adopted, true);
	pg_atomic_write_u64(&shared->end, tail.end);
	pg_atomic_write_u64(&shared->bytes, tail.end - tail.start);
}

static void
forget(void)
{
	require(walspeed_tail_file_remove(&problem));
	pfree(tail.wal);
	memset(&tail, 0, sizeof(tail));
	publish();
}

static void
drop(const char *reason)
{
	WalspeedTail dropped = tail;

	forget();
	ereport(LOG,
			errmsg("walspeed: dropped the tail from %X/%X to %X/%X, because %s",
				   LSN_FORMAT_ARGS(dropped.start), LSN_FORMAT_ARGS(dropped.end), reason));
}

/*
 * Drops a tail that nothing has replaced, and so may be the only copy of some
 * commits. Stock would leave such WAL in its segment, so keep it if possible.
 * Only a failover is too urgent to stop for that.
 */
static void
give_up(const char *reason)
{
	char	   *path = psprintf("%s/pgsql_tmp.tail.%08X%08X%08X", WALSPEED_SALVAGE_DIR, tail.tli,
								LSN_FORMAT_ARGS(tail.start));
	int			fd;

	if (walspeed_salvage_make_home() && (fd = BasicOpenFile(path, O_WRONLY | O_CREAT | O_TRUNC)) >= 0 &&
		walspeed_close_after(fd, walspeed_write_all(fd, tail.wal, tail.end - tail.start, 0, true)) &&
		walspeed_sync_path(WALSPEED_SALVAGE_DIR))
		ereport(WARNING, errmsg("walspeed: saved the tail, which is not replayed, as \"%s\"", path));
	else
		ereport(IsUnderPostmaster ? WARNING : FATAL,
				errcode_for_file_access(),
				errmsg("walspeed: could not save the tail as \"%s\": %m", path),
				errhint("Check the permissions and the free space of that storage."));
	drop(reason);
}

/* Does a timeline that we know of fork before WAL that data pages may show? */
static bool
needs_rewind(const ControlFileData *control)
{
	return control->minRecoveryPoint != InvalidXLogRecPtr &&
		tliOfPointInHistory(control->minRecoveryPoint - 1, readTimeLineHistory(findNewestTimeLine(tail.tli))) > tail.tli;
}

void
walspeed_tail_startup(const ControlFileData *control)
{
	if (!walspeed_tail_file_exists())
		return;
	require(walspeed_tail_file_read(&tail, control, &problem));
	if (walspeed_tail_is_superseded(&tail, control) && tail.adopted)
		forget();
	else if (walspeed_tail_is_superseded(&tail, control))
		give_up("recovery has moved to another timeline");
	else if (!IsUnderPostmaster && !tail.adopted && needs_rewind(control))
		give_up("this server has to be rewound");
	else if (WALSPEED_FAULT(TAIL_DROPPED))
		drop("of a fault");
	if (tail.wal == NULL)
		return;

	/*
	 * pg_rewind and cluster managers start a server in this way just to
	 * finish its recovery. They expect no new timeline of that. So they must
	 * start it as a standby, unless PostgreSQL would refuse because it needs
	 * a rewind.
	 */
	if (!IsUnderPostmaster)
		ereport(FATAL,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("walspeed: single-user mode is not possible while \"%s\" holds a tail of unconfirmed WAL",
					   WALSPEED_TAIL_FENCE_DIR),
				tail.adopted ?
				errhint("A promotion was interrupted. Start the server and promote it, or rebuild it from a base backup.") :
				errhint("Start the server as a standby and stop it, or promote it. If another server has every commit, \"pg_walspeed drain --drop-tail -D DATADIR\" gives the tail up."));

	publish();
	if (!tail.adopted)
		ereport(LOG,
				errmsg("walspeed: kept a tail of unconfirmed WAL from %X/%X to %X/%X on timeline %u",
					   LSN_FORMAT_ARGS(tail.start), LSN_FORMAT_ARGS(tail.end), tail.tli),
				errdetail("It may hold acknowledged commits. A promotion adopts it, unless the primary's own WAL replaces it first."));
	else
	{
		ereport(WARNING,
				errmsg("walspeed: a promotion was interrupted after it had adopted the tail from %X/%X to %X/%X",
					   LSN_FORMAT_ARGS(tail.start), LSN_FORMAT_ARGS(tail.end)),
				errdetail("This server cannot follow another any more, and does not connect to a primary."),
				errhint("Promote it. If another server has been promoted instead, rebuild this one from a base backup."));

		/* Otherwise the timeline is whole, and may have grown past the tail. */
		if (control->minRecoveryPointTLI < tail.next_tli)
			walspeed_splice_fork(&tail);
	}
}

uint64
walspeed_tail_bytes(void)
{
	return pg_atomic_read_u64(&shared->bytes);
}

/* Another server's history file may claim other WAL for the tail's positions. */
static void
pin_timeline(void)
{
	recoveryTargetTimeLineGoal = RECOVERY_TARGET_TIMELINE_CONTROLFILE;
	recoveryTargetTLI = tail.adopted ? tail.next_tli : tail.tli;
}

/*
 * Adoption chose a number that was free, but nobody else can know of that until
 * our history file is archived. Data pages are bound to the number by now.
 */
static void
require_own_timeline(void)
{
	bool		taken;

	seeks_rival = true;
	taken = walspeed_rival_has_taken(tail.next_tli) && !WALSPEED_FAULT(TIMELINE_REUSED);
	seeks_rival = false;
	if (taken)
		ereport(FATAL,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("walspeed: another server has taken timeline %u, which this one began when it adopted its tail",
					   tail.next_tli),
				errdetail("The archive has that server's history file, and would get two kinds of WAL under the same names."),
				errhint("Rebuild this server from a base backup. To promote it regardless, first give it a new archive, and rebuild every server that followed the other."));
}

/* StartupReplicationSlots() asks this of each name in its directory. */
bool
walspeed_tail_is_fence(const char *name)
{
	return strcmp(name, WALSPEED_TAIL_FENCE_NAME) == 0;
}

/*
 * InitWalRecovery() calls this once it has read the signal files and settings.
 * Returns true if it must act as if a promotion had been asked for.
 *
 * With no signal file, stock would open on the old timeline, where a tail must
 * never be. That is also the state that a crash late in a promotion leaves.
 */
bool
walspeed_tail_plan_recovery(void)
{
	bool		promotes = tail.wal != NULL && !ArchiveRecoveryRequested && !WALSPEED_FAULT(TAIL_UNPROMOTED);

	if (tail.adopted && ArchiveRecoveryRequested && recoveryTarget != RECOVERY_TARGET_UNSET)
		ereport(FATAL,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("walspeed: a recovery target cannot be set after a promotion has adopted the tail"),
				errhint("Remove the target, start the server and promote it."));
	if (promotes)
	{
		ereport(LOG,
				errmsg("walspeed: promoting to a new timeline, because there is a tail and no signal file"));
		recoveryTarget = RECOVERY_TARGET_UNSET;
		ArchiveRecoveryRequested = true;
	}
	if (promotes || tail.adopted)
		pin_timeline();

	/* The archiver has not started yet. */
	if (tail.adopted)
		require_own_timeline();
	return promotes;
}

/*
 * May recovery read this timeline's file of a segment, as the file now is?
 * "history" is its list of timelines, or NIL if it has none yet.
 *
 * Once we have replayed a record of a later timeline, we can never adopt the
 * tail. If that timeline began by adopting the same commits, its server could
 * die before we had them all again. So we stay behind until they are durable here.
 */
bool
walspeed_tail_admits_segment(XLogSegNo segno, TimeLineID tli, List *history)
{
	if (likely(!is_held()) || tli <= tail.tli || !XLByteInSeg(tail.start, segno, wal_segment_size) ||
		WALSPEED_FAULT(TAIL_LEFT_EARLY))
		return true;
	if (!walspeed_rival_has_arrived(&tail, tli, history != NIL ? history : readTimeLineHistory(recoveryTargetTLI)))
		return false;
	walspeed_splice_sync(&tail, tli);
	return true;
}

/*
 * Drops a tail that pg_wal has made pointless. Recovery calls this whenever it
 * needs more WAL, with its list of timelines.
 *
 * The primary never writes differently what it has flushed, and it flushes a
 * commit before it acknowledges it. So every acknowledged commit of the tail
 * lies before the first difference, and is in pg_wal too.
 */
void
walspeed_tail_review(List *history)
{
	XLogRecPtr	replayed;
	XLogRecPtr	known;
	TimeLineID	received_tli;
	TimeLineID	replayed_tli;
	const char *reason;

	if (likely(!is_held()) || (replayed = GetXLogReplayRecPtr(NULL)) == InvalidXLogRecPtr)
		return;

	/* Past these two positions, a crash may have left anything in the file. */
	known = GetWalRcvFlushRecPtr(NULL, &received_tli);
	known = received_tli == tail.tli ? Max(known, replayed) : replayed;

	/*
	 * A history file alone proves nothing: we may never get that timeline's
	 * WAL.
	 */
	(void) GetCurrentReplayRecPtr(&replayed_tli);
	if (WALSPEED_FAULT(TAIL_TRUSTS_HISTORY))
		replayed_tli = tliOfPointInHistory(replayed - 1, history);

	if (replayed_tli > tail.tli)
		reason = "recovery has moved to another timeline";
	else if (known >= tail.end)
		reason = "confirmed WAL has passed its end";
	else if (!WALSPEED_FAULT(TAIL_NOT_COMPARED) && !walspeed_splice_agrees(&tail, known))
		reason = "the primary has written other WAL there";
	else
		return;

	/* Recovery may have read a later timeline's copy of the segment. */
	if (!WALSPEED_FAULT(NO_TAIL_DROP_FLUSH))
	{
		walspeed_splice_sync(&tail, tail.tli);
		walspeed_splice_sync(&tail, tliOfPointInHistory(walspeed_unit_end(tail.start, wal_segment_size) - 1, history));
	}

	/* That timeline need not have the tail's commits. */
	if (replayed_tli > tail.tli)
		give_up(reason);
	else
		drop(reason);
}

/*
 * ReadRecord() calls this when it has no more WAL, and is about to end recovery.
 * Returns true if pg_wal now has more, on a new recoveryTargetTLI.
 */
bool
walspeed_tail_adopt(List *history)
{
	WalspeedTail adopted;
	TimeLineID	replay_tli;
	XLogRecPtr	replayed;
	bool		continues;

	if (likely(!is_held()) || (replayed = GetXLogReplayRecPtr(&replay_tli)) == InvalidXLogRecPtr ||
		!InArchiveRecovery || WALSPEED_FAULT(NO_ADOPTION))
		return false;

	/*
	 * PostgreSQL is about to give up, and another target may need the
	 * primary.
	 */
	if (recoveryTarget != RECOVERY_TARGET_UNSET)
	{
		ereport(LOG,
				errmsg("walspeed: the tail of unconfirmed WAL is not adopted while a recovery target is set"),
				errhint("To recover all of the tail's commits, remove the target."));
		return false;
	}

	XLogShutdownWalRcv();
	walspeed_tail_review(history);
	if (!is_held())
		return false;

	/* Early WAL begins only after a record that ends in its segment. */
	if (replay_tli != tail.tli || replayed < walspeed_round_down(tail.start, wal_segment_size))
		ereport(FATAL,
				errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("walspeed: WAL ends at %X/%X on timeline %u, short of the tail at %X/%X on timeline %u",
					   LSN_FORMAT_ARGS(replayed), replay_tli, LSN_FORMAT_ARGS(tail.start), tail.tli),
				errdetail("WAL that was durable here is missing or damaged, and commits may lie behind it."),
				errhint("Restore that WAL, or promote another server. Failing that, \"pg_walspeed drain --drop-tail -D DATADIR\" gives up the commits."));

	adopted = walspeed_splice_records(&tail, replayed, findNewestTimeLine(recoveryTargetTLI) + 1, &continues);
	if (adopted.end == adopted.start)
	{
		has_no_record = continues;
		pfree(adopted.wal);
		return false;
	}

	/*
	 * The file comes first. Without it, our segment could pass for another
	 * server's.
	 */
	WALSPEED_INJECTION_POINT("adoption-before-record");
	if (!WALSPEED_FAULT(NO_ADOPTION_RECORD))
		require(walspeed_tail_file_write(&adopted, GetSystemIdentifier(), &problem));
	pfree(tail.wal);
	tail = adopted;
	publish();
	pin_timeline();

	WALSPEED_INJECTION_POINT("adoption-before-append");
	walspeed_splice_fork(&tail);
	ereport(LOG,
			errmsg("walspeed: adopted the tail from %X/%X to %X/%X",
				   LSN_FORMAT_ARGS(tail.start), LSN_FORMAT_ARGS(tail.end)),
			errdetail("Timeline %u forks at %X/%X. A standby that has replayed past that position needs pg_rewind.",
					  tail.next_tli, LSN_FORMAT_ARGS(tail.fork)));
	WALSPEED_INJECTION_POINT("adoption-before-replay");
	return true;
}

/*
 * May recovery take this segment or history file from the archive? After an
 * interrupted promotion, another server may have given its timeline the number of
 * ours. Its WAL would replace what data pages already show.
 */
bool
walspeed_tail_admits_file(const char *name)
{
	TimeLineID	tli;

	return walspeed_tail_admits_primary() || seeks_rival ||
		(sscanf(name, "%08X", &tli) == 1 && tli < tail.next_tli);
}

/* Likewise, may it stream? */
bool
walspeed_tail_admits_primary(void)
{
	return !tail.adopted || WALSPEED_FAULT(ADOPTED_FOLLOWS);
}

static bool
is_adopting(void)
{
	return pg_atomic_read_u32(&shared->adopted) && RecoveryInProgress() && !WALSPEED_FAULT(ADOPTED_SERVES);
}

/*
 * A base backup calls this before it ends. Until this server opens, another may
 * take the number of its timeline. A copy would have no fence to say so, and
 * pg_rewind would take the two timelines for one.
 */
void
walspeed_tail_refuse_copy(void)
{
	if (is_adopting())
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("walspeed: this server has adopted its tail, and cannot be followed or backed up until it is promoted"),
				errhint("Promote it, and try again. If another server has been promoted instead, use that one."));
}

/*
 * Likewise, a WAL sender calls this before it sends a history file or begins a
 * physical stream. One that is streaming already stops at the fork by itself. An
 * error would keep a synchronous standby away for wal_retrieve_retry_interval,
 * so it waits for a promotion that is under way.
 */
void
walspeed_tail_await_promotion(void)
{
	while (is_adopting() && PromoteIsTriggered())
	{
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, PROMOTION_POLL_MS, WAIT_EVENT_PROMOTE);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
	walspeed_tail_refuse_copy();
}

/*
 * StartupXLOG() asks this before it begins a new timeline at "end". If adoption
 * has done that already, it sets the two timelines.
 *
 * The record that then ends recovery names the old timeline as its parent, like
 * those in the tail: it may be the first of them that some follower meets.
 */
bool
walspeed_tail_has_forked(XLogRecPtr end, TimeLineID *parent, TimeLineID *child)
{
	if (!tail.adopted)
		return false;
	if (end < tail.end)
		ereport(FATAL,
				errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("walspeed: WAL ends at %X/%X, short of the end of the adopted tail at %X/%X",
					   LSN_FORMAT_ARGS(end), LSN_FORMAT_ARGS(tail.end)),
				errhint("Restore the WAL that is missing or damaged, or promote another server and rebuild this one."));
	require_own_timeline();
	*parent = tail.tli;
	*child = tail.next_tli;
	return true;
}

/* StartupXLOG() calls this when it has removed the signal files. */
void
walspeed_tail_forked(void)
{
	if (tail.adopted)
		WALSPEED_INJECTION_POINT("adoption-before-end-of-recovery");
}

/*
 * And this when pg_control names the timeline on which WAL is written. It is
 * about to retire the files of the timeline before, and we correct its idea of
 * which that is, and where it ends.
 */
void
walspeed_tail_settle(TimeLineID *parent, XLogRecPtr *parent_end)
{
	const char *reason = "recovery has ended, and replayed none of it";

	if (is_held() && has_no_record)
		drop(reason);
	else if (is_held())
		give_up(reason);
	else if (tail.adopted)
	{
		*parent = tail.tli;
		*parent_end = tail.fork;
		WALSPEED_INJECTION_POINT("adoption-before-unfencing");
		forget();
	}
}

/*
 * May a standby's shutdown be recorded as clean? pg_rewind demands that, and
 * cannot tell our timeline from another server's that has the same number.
 */
bool
walspeed_tail_allows_clean_stop(void)
{
	return !pg_atomic_read_u32(&shared->adopted) || WALSPEED_FAULT(ADOPTED_STOPS_CLEANLY);
}

/*
 * For pg_last_wal_receive_lsn() and pg_stat_wal_receiver.written_lsn alone.
 * Cluster managers rank candidates by these, and must not prefer one that lacks
 * the tail's commits. Patroni ignores the first while the second has a value.
 */
XLogRecPtr
walspeed_tail_received(XLogRecPtr flushed)
{
	XLogRecPtr	end = pg_atomic_read_u64(&shared->end);

	return WALSPEED_FAULT(TAIL_NOT_REPORTED) ? flushed : Max(flushed, end);
}
