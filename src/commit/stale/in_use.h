/*-------------------------------------------------------------------------
 *
 * in_use.h
 *	  Keeps pg_walspeed from erasing WAL under a server.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_IN_USE_H
#define WALSPEED_IN_USE_H

/*
 * Marks the data directory as in use until this process and all that it forks have
 * exited, or have called walspeed_in_use_release(). Waits for pg_walspeed.
 */
extern void walspeed_in_use_by_server(void);
extern void walspeed_in_use_release(void);

/*
 * Keeps servers waiting until this process exits. Returns false if one is running;
 * with "wait", a server's last processes get a moment to exit.
 */
extern bool walspeed_in_use_exclusively(bool wait);

#endif							/* WALSPEED_IN_USE_H */
