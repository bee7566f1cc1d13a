/*-------------------------------------------------------------------------
 *
 * padding.h
 *	  No-op records that fill the rest of a device block.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_PADDING_H
#define WALSPEED_PADDING_H

#include "access/xlogdefs.h"

/*
 * The size of the record that takes WAL from "end" to a block boundary in the
 * same page: 0 if it is on one, -1 if no record can.
 */
extern int	walspeed_padding_size(XLogRecPtr end, uint32 block_size);

/*
 * Builds that record, complete with its CRC, in aligned memory. "prev" is the
 * start of the record before it.
 */
extern void walspeed_padding_build(char *dst, uint32 size, XLogRecPtr prev);

#endif							/* WALSPEED_PADDING_H */
