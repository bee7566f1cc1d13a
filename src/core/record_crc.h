/*-------------------------------------------------------------------------
 *
 * record_crc.h
 *	  The checksum of a WAL record that lies whole in memory.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RECORD_CRC_H
#define WALSPEED_RECORD_CRC_H

#include "access/xlogrecord.h"

static inline pg_crc32c
walspeed_record_crc(const XLogRecord *record)
{
	pg_crc32c	crc;

	INIT_CRC32C(crc);
	COMP_CRC32C(crc, (const char *) record + SizeOfXLogRecord, record->xl_tot_len - SizeOfXLogRecord);
	COMP_CRC32C(crc, record, offsetof(XLogRecord, xl_crc));
	FIN_CRC32C(crc);
	return crc;
}

#endif							/* WALSPEED_RECORD_CRC_H */
