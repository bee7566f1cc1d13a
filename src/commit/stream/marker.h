/*-------------------------------------------------------------------------
 *
 * marker.h
 *	  Keeps a primary's new commits clear of WAL that it sent early and lost.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_MARKER_H
#define WALSPEED_MARKER_H

/* For a WAL sender, before it first sends early. On failure it logs why, and returns false. */
extern bool walspeed_marker_create(void);

/* For the startup process, once it may write WAL and before any client can. */
extern void walspeed_marker_obey(void);

/* At a clean stop, once no WAL sender sends early any more. */
extern void walspeed_marker_remove(void);

#endif							/* WALSPEED_MARKER_H */
