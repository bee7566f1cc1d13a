/*-------------------------------------------------------------------------
 *
 * data_sync_policy.h
 *	  Whether to sync a whole file system, or each of our files on it.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_DATA_SYNC_POLICY_H
#define WALSPEED_REPLAY_DATA_SYNC_POLICY_H

/* The choice is made again after this many files. */
#define WALSPEED_FSYNC_SAMPLES 32

/* Taken for one fsync until some have been timed. */
#define WALSPEED_ASSUMED_FSYNC_NS 100000

/*
 * Returns the cost of one more fsync, without the data that either way must write.
 * There must be WALSPEED_FSYNC_SAMPLES samples, and this sorts them.
 */
extern int64 walspeed_typical_fsync_ns(int64 *samples_ns);

/* "unwritten_bytes" is an upper bound for the file system, or negative if there is none. */
extern bool walspeed_syncfs_is_cheaper(int64 files_left, int64 fsync_ns, int64 unwritten_bytes);

#endif							/* WALSPEED_REPLAY_DATA_SYNC_POLICY_H */
