/*-------------------------------------------------------------------------
 *
 * marker.c
 *	  Keeps a primary's new commits clear of WAL that it sent early and lost.
 *
 * This is rule 6. A crashed standby may hold early WAL that its primary has
 * since lost, and reports the end of it. Tools choose whom to promote by
 * position, so that standby could outrank one that has newer, acknowledged
 * commits at lower positions. All such WAL lies in the segment in which the
 * primary's WAL now ends. So a primary that may have lost some moves on to the
 * next segment before it lets clients in. A file says when that is.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "walspeed/commit/stream/marker.h"
#include "walspeed/commit/xlog_access.h"
#include "walspeed/core/faults.h"
#include "walspeed/os/file.h"

#define MARKER "walspeed_sent_early"

/* Each sender syncs for itself, since another that made the file may not have got that far. */
bool
walspeed_marker_create(void)
{
	int			fd = BasicOpenFile(MARKER, O_WRONLY | O_CREAT | O_CLOEXEC);

	if (fd >= 0 && walspeed_close_after(fd, true) &&
		(WALSPEED_FAULT(NO_MARKER_FLUSH) || (walspeed_sync_path(MARKER) && walspeed_sync_path("."))))
		return true;
	ereport(LOG,
			errcode_for_file_access(),
			errmsg("could not create file \"%s\": %m", MARKER));
	return false;
}

/*
 * Single-user mode waits for no standby, and leaves the marker for the next
 * start. It is how pg_rewind and Patroni recover a server that has been
 * replaced, whose last segment had better not be finished and archived.
 */
void
walspeed_marker_obey(void)
{
	if (!IsUnderPostmaster || (access(MARKER, F_OK) != 0 && errno == ENOENT) || WALSPEED_FAULT(NO_EARLY_SWITCH))
		return;
	ereport(LOG, errmsg("walspeed: switching to a new segment, since WAL had been sent early"));
	XLogFlush(RequestXLogSwitch(false));
}

/*
 * A server that ended recovery under a postmaster has obeyed the marker. The
 * removal need not be durable, since a switch too many does no harm.
 */
void
walspeed_marker_remove(void)
{
	if (!IsUnderPostmaster || RecoveryInProgress() || access(MARKER, F_OK) != 0)
		return;
	XLogFlush(walspeed_xlog_insert_end());
	if (unlink(MARKER) != 0)
		ereport(LOG,
				errcode_for_file_access(),
				errmsg("could not remove file \"%s\": %m", MARKER));
}
