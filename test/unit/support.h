/*-------------------------------------------------------------------------
 *
 * support.h
 *	  What every unit test includes, after postgres.h.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_SUPPORT_H
#define WALSPEED_SUPPORT_H

#include <setjmp.h>
#include <cmocka.h>

/* Trials in a property test. */
#define TRIALS 20000

/* Uniform in [low, high], from a fixed seed. */
extern uint64 draw(uint64 low, uint64 high);

#endif							/* WALSPEED_SUPPORT_H */
