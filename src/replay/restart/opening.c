/*-------------------------------------------------------------------------
 *
 * opening.c
 *	  Ends crash recovery without a checkpoint.
 *
 * As after a promotion, pg_control keeps the checkpoint from before the crash, and
 * a second recovery would begin there again, by stock or by us. A page that has
 * changed since then has an image in that WAL already. This file does the few other
 * things for which the checkpoint at the end of recovery is needed.
 *
 * All of it runs in the startup process.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/clog.h"
#include "access/multixact.h"
#include "access/slru.h"
#include "access/transam.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xloginsert.h"
#include "miscadmin.h"
#include "postmaster/bgwriter.h"
#include "storage/fd.h"
#include "storage/standby.h"
#include "utils/timestamp.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/injection.h"
#include "walspeed/replay/restart/catch_up.h"
#include "walspeed/replay/restart/chains.h"
#include "walspeed/replay/stats.h"
#include "walspeed/seams.h"

/* The formats of pg_xact and pg_multixact, which no header gives. */
#define XACTS_PER_PAGE (BLCKSZ * 4)
#define OFFSETS_PER_PAGE (BLCKSZ / sizeof(MultiXactOffset))
#define MEMBERS_PER_PAGE (BLCKSZ / (4 * sizeof(TransactionId) + 4) * 4)

/* A segment is missing if nothing has been stored in it yet. */
static void
sync_page(int (*sync_file) (const FileTag *, char *), int64 page)
{
	FileTag		tag = {.segno = page / SLRU_PAGES_PER_SEGMENT};
	char		path[MAXPGPATH];

	if (sync_file(&tag, path) != 0 && errno != ENOENT)
		ereport(data_sync_elevel(ERROR),
				errcode_for_file_access(),
				errmsg("could not fsync file \"%s\": %m", path));
}

/*
 * An abort can reach pg_xact while its WAL is lost, and its transaction ID is
 * then given out again. PostgreSQL has just cleared such states, but only in
 * memory. After a second crash, a transaction that was prepared under that ID
 * would be taken for aborted.
 */
static void
sync_trimmed_pages(void)
{
	MultiXactId next_multi;
	MultiXactOffset next_offset;
	MultiXactId oldest_multi;
	Oid			oldest_database;

	MultiXactGetCheckptMulti(false, &next_multi, &next_offset, &oldest_multi, &oldest_database);
	CheckPointCLOG();
	CheckPointMultiXact();
	if (WALSPEED_FAULT(NO_TRIM_SYNC))
		return;
	sync_page(clogsyncfiletag, ReadNextTransactionId() / XACTS_PER_PAGE);
	sync_page(multixactoffsetssyncfiletag, next_multi / OFFSETS_PER_PAGE);
	sync_page(multixactmemberssyncfiletag, next_offset / MEMBERS_PER_PAGE);
}

/*
 * The marker tells a second recovery that this one did not end in a checkpoint.
 * Stock takes it for a promotion that kept its timeline. PostgreSQL's own function
 * for this record also sets minRecoveryPoint, with which a later start as a
 * standby would open before it had replayed all of pg_wal.
 */
static void
write_marker(TimeLineID tli)
{
	xl_end_of_recovery marker = {0};

	marker.end_time = GetCurrentTimestamp();
	marker.ThisTimeLineID = marker.PrevTimeLineID = tli;
	marker.wal_level = wal_level;
	XLogBeginInsert();
	XLogRegisterData(&marker, sizeof(marker));
	XLogFlush(XLogInsert(RM_XLOG_ID, XLOG_END_OF_RECOVERY));
}

/*
 * PerformRecoveryXLogAction() calls this in place of its checkpoint, and makes
 * that only if this returns false.
 */
bool
walspeed_open_early(TimeLineID tli)
{
	if (walspeed_replay_stats->restart != WALSPEED_RESTART_INSTANT)
		return false;
	WALSPEED_INJECTION_POINT("opening-before-marker");
	sync_trimmed_pages();

	/* A file that recovery has removed would make stock skip that PREPARE. */
	if (!WALSPEED_FAULT(NO_TWOPHASE_SYNC))
		fsync_fname("pg_twophase", true);
	write_marker(tli);
	WALSPEED_INJECTION_POINT("opening-after-marker");
	walspeed_catch_up_in_background();
	return true;
}

/* StartupXLOG() calls this last, when recovery is over and no client is in yet. */
void
walspeed_opened(void)
{
	if (walspeed_replay_stats->restart != WALSPEED_RESTART_INSTANT)
		return;

	/*
	 * Standbys and logical decoding would have learnt from the checkpoint
	 * that the crashed transactions are over, and their locks gone.
	 */
	if (!WALSPEED_FAULT(NO_STANDBY_SNAPSHOT))
		(void) LogStandbySnapshot();

	/*
	 * It follows the catch-up. It is not spread, because until it is done
	 * pg_wal cannot shrink, and another crash would cost more than in stock.
	 */
	RequestCheckpoint(CHECKPOINT_FORCE | CHECKPOINT_IMMEDIATE);
	ereport(LOG,
			errmsg("walspeed: restart open after %.2f s, with %u pages to rebuild",
				   (double) (GetCurrentTimestamp() - MyStartTimestamp) / USECS_PER_SEC,
				   walspeed_pages_pending()));
}
