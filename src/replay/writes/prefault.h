/*-------------------------------------------------------------------------
 *
 * prefault.h
 *	  Faults in the memory of unused buffers before redo needs them.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_REPLAY_PREFAULT_H
#define WALSPEED_REPLAY_PREFAULT_H

extern bool walspeed_prefault(int used);
extern int	walspeed_prefault_due(void);

#endif							/* WALSPEED_REPLAY_PREFAULT_H */
