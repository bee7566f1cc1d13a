/*-------------------------------------------------------------------------
 *
 * read_only.h
 *	  Takes from a process the right to change files.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_OS_READ_ONLY_H
#define WALSPEED_OS_READ_ONLY_H

/*
 * From now on, neither this process nor its children can create, remove or
 * rename a file, or open one for writing. Files that are open stay usable.
 * A kernel without Landlock (Linux 5.13) forbids nothing.
 */
extern void walspeed_forbid_writes(void);

#endif							/* WALSPEED_OS_READ_ONLY_H */
