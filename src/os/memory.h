/*-------------------------------------------------------------------------
 *
 * memory.h
 *	  The memory that this process's server may use.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_MEMORY_H
#define WALSPEED_MEMORY_H

/* The lower of the machine's memory and the limit of our control groups, in bytes. */
extern uint64 walspeed_memory_size(void);

/* That limit alone, or PG_INT64_MAX. "root" goes before every path, for tests. */
extern int64 walspeed_memory_limit(const char *root);

#endif							/* WALSPEED_MEMORY_H */
