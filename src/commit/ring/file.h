/*-------------------------------------------------------------------------
 *
 * file.h
 *	  A ring file: its name, its lock, its header and its owner.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_RING_FILE_H
#define WALSPEED_RING_FILE_H

#include "walspeed/commit/ring/problem.h"
#include "walspeed/commit/ring/ring_format.h"

typedef struct WalspeedRingFile
{
	int			fd;
	char		path[MAXPGPATH];
	WalspeedRingHeader header;
} WalspeedRingFile;

#define WALSPEED_RING_TOKEN_TEXT (2 * sizeof(WalspeedRingToken) + 1)

/* Writes the token in hexadecimal, into WALSPEED_RING_TOKEN_TEXT bytes. */
extern void walspeed_ring_token_text(char *text, const WalspeedRingToken *token);

/* Describes the current directory. */
extern bool walspeed_ring_identify(WalspeedRingOwner *owner, WalspeedRingProblem *problem);
extern bool walspeed_ring_is_owned_by(const WalspeedRingHeader *header, const WalspeedRingOwner *owner);

/* Clones share their settings and system identifier, so the name comes from the path too. */
#define WALSPEED_RING_NAME_BYTES 32
extern void walspeed_ring_name(char *name, const WalspeedRingOwner *owner, uint64 system_identifier);

/* The lock lasts until every process has closed the descriptor. Waits a little, if asked. */
extern bool walspeed_ring_lock(const WalspeedRingFile *ring, bool wait, WalspeedRingProblem *problem);

/* Is the file new, or was its creation cut short? Then it has never held WAL. */
extern bool walspeed_ring_is_blank(const WalspeedRingFile *ring);

/* Fills in ring->header from the newer of the valid slots. */
extern bool walspeed_ring_read_header(WalspeedRingFile *ring, WalspeedRingProblem *problem);

/*
 * Advances the header's sequence and writes it durably, through a descriptor
 * that may be open for direct I/O. The caller holds the ring's lock.
 */
extern bool walspeed_ring_write_header(int fd, const char *path, WalspeedRingHeader *header,
									   WalspeedRingProblem *problem);

/* Renames the file to "PATH.SUFFIX", which must not exist, and updates ring->path. */
extern bool walspeed_ring_set_aside(WalspeedRingFile *ring, const char *suffix, WalspeedRingProblem *problem);

/* The checksum of the WAL in pg_wal just before header->anchor_lsn. Sets errno on failure. */
extern bool walspeed_ring_read_anchor(const WalspeedRingHeader *header, pg_crc32c *crc);

#endif							/* WALSPEED_RING_FILE_H */
