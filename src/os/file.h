/*-------------------------------------------------------------------------
 *
 * file.h
 *	  Whole reads, whole writes, and syncs that "fsync = off" does not turn off.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_FILE_H
#define WALSPEED_FILE_H

/* These return false, with errno set, on failure. The end of a file is ENODATA. */
extern bool walspeed_read_all(int fd, void *dst, Size size, uint64 offset);

/* With "durable", each write is as if the file were open with O_DSYNC. */
extern bool walspeed_write_all(int fd, const void *src, Size size, uint64 offset, bool durable);

/* A file or a directory. */
extern bool walspeed_sync_path(const char *path);
extern bool walspeed_sync_parent(const char *path);

/* Closes a descriptor without disturbing errno, and returns "ok". */
extern bool walspeed_close_after(int fd, bool ok);

#endif							/* WALSPEED_FILE_H */
