/*-------------------------------------------------------------------------
 *
 * prealloc.h
 *	  Creates segments ahead of need.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_PREALLOC_H
#define WALSPEED_PREALLOC_H

/* The worker's job. */
extern long walspeed_prealloc_step(void);

#endif							/* WALSPEED_PREALLOC_H */
