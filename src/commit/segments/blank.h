/*-------------------------------------------------------------------------
 *
 * blank.h
 *	  Filling a segment with zeros.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_BLANK_H
#define WALSPEED_BLANK_H

/* These return false, with errno set, on failure. Nobody else may be syncing the file. */

/* Zeroes from "offset" to the end. The worker gives up when it is asked to exit. */
extern bool walspeed_blank_fill(int fd, off_t offset, bool in_worker);

/* Gives a new file its size, and allocates only its first page. */
extern bool walspeed_blank_fill_sparse(int fd);

/*
 * Makes the zeros durable. After a failure, fill the file again before
 * trusting it.
 */
extern bool walspeed_blank_flush(int fd);

#endif							/* WALSPEED_BLANK_H */
