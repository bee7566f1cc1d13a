/*-------------------------------------------------------------------------
 *
 * slots.c
 *	  The positions that replication slots have saved.
 *
 * A standby or a subscriber is sent only durable WAL. The files are read here,
 * and not taken from the server's memory, so that pg_walspeed comes to the same
 * verdict as the server.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <dirent.h>
#include <fcntl.h>

#include "access/xlog_internal.h"
#include "catalog/pg_control.h"
#include "walspeed/commit/stale/records.h"
#include "walspeed/commit/stale/slots.h"
#include "walspeed/os/file.h"

#define SLOTS_DIR "pg_replslot"

/* How a slot's "state" file begins. PostgreSQL's own header is not for programs. */
typedef struct SavedSlot
{
	uint32		file_header[4];
	NameData	name;
	Oid			database;		/* invalid in a physical slot */
	uint32		others[3];
	XLogRecPtr	restart_lsn;
	uint32		invalidated;
	XLogRecPtr	confirmed_flush;
} SavedSlot;

#ifndef FRONTEND
#include "replication/slot.h"
#define ASSERT_PLACE(field) \
	StaticAssertDecl(offsetof(SavedSlot, field) - offsetof(SavedSlot, name) == \
					 offsetof(ReplicationSlotPersistentData, field), "the layout of a slot has changed")
ASSERT_PLACE(database);
ASSERT_PLACE(restart_lsn);
ASSERT_PLACE(confirmed_flush);
#endif

/*
 * A new physical slot saves the redo position of the latest checkpoint, even
 * of one that has just begun and is not durable yet.
 */
static bool
may_be_redo_position(const WalspeedWalEnd *wal, XLogRecPtr position)
{
	WalspeedRecords records;
	XLogRecord *record;
	char	   *message;
	bool		may_be;

	if (position % XLOG_BLCKSZ == 0)
		return false;
	if (position % XLOG_BLCKSZ < SizeOfXLogShortPHD || position % MAXIMUM_ALIGNOF != 0)
		return true;
	walspeed_records_open(&records, wal);
	XLogBeginRead(records.reader, position);
	record = XLogReadRecord(records.reader, &message);
	may_be = record == NULL ||
		(record->xl_rmid == RM_XLOG_ID && (record->xl_info & ~XLR_INFO_MASK) == XLOG_CHECKPOINT_REDO);
	walspeed_records_close(&records);
	return may_be;
}

XLogRecPtr
walspeed_slots_received_upto(const WalspeedSurvey *survey, NameData *name)
{
	DIR		   *directory = opendir(SLOTS_DIR);
	XLogRecPtr	furthest = InvalidXLogRecPtr;
	struct dirent *entry;

	if (directory == NULL)
		return furthest;
	while ((entry = readdir(directory)) != NULL)
	{
		char		path[MAXPGPATH];
		SavedSlot	slot;
		XLogRecPtr	received;
		int			fd;

		/* The name of a slot that was being created or dropped has a dot. */
		snprintf(path, sizeof(path), SLOTS_DIR "/%s/state", entry->d_name);
		if (strchr(entry->d_name, '.') != NULL || (fd = open(path, O_RDONLY | O_CLOEXEC)) < 0 ||
			!walspeed_close_after(fd, walspeed_read_all(fd, &slot, sizeof(slot), 0)))
			continue;

		/*
		 * A client can report anything, so a position counts only where there
		 * is WAL.
		 */
		received = OidIsValid(slot.database) ? slot.confirmed_flush : slot.restart_lsn;
		if (received > Max(furthest, survey->wal.end) && received <= survey->stale_upto &&
			(OidIsValid(slot.database) || !may_be_redo_position(&survey->wal, received)))
		{
			furthest = received;
			strlcpy(NameStr(*name), entry->d_name, NAMEDATALEN);
		}
	}
	closedir(directory);
	return furthest;
}
