/*-------------------------------------------------------------------------
 *
 * prefault.h
 *	  Faults in the memory of unused buffers before redo needs them.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_PREFAULT_H
#define WALSPEED_REPLAY_PREFAULT_H

/*
 * For the cleaner. Faults in one huge page's worth, given the number of buffers
 * in use. Returns false if none is due.
 */
extern bool walspeed_prefault(int used);

/* After that: how many buffers will be in use when more is due; all, if never. */
extern int	walspeed_prefault_due(void);

#endif							/* WALSPEED_REPLAY_PREFAULT_H */
