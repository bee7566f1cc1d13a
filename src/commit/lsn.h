/*-------------------------------------------------------------------------
 *
 * lsn.h
 *	  Rounding of WAL positions.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_LSN_H
#define WALSPEED_LSN_H

#include "access/xlogdefs.h"

/* "unit" is a power of two: a block, a page or a segment. */
static inline XLogRecPtr
walspeed_round_down(XLogRecPtr position, uint64 unit)
{
	return position & ~(unit - 1);
}

static inline XLogRecPtr
walspeed_round_up(XLogRecPtr position, uint64 unit)
{
	return walspeed_round_down(position + unit - 1, unit);
}

/* The end of the unit that holds the byte at "position". */
static inline XLogRecPtr
walspeed_unit_end(XLogRecPtr position, uint64 unit)
{
	return walspeed_round_down(position, unit) + unit;
}

#endif							/* WALSPEED_LSN_H */
