/*-------------------------------------------------------------------------
 *
 * version.h
 *	  The version of walspeed itself.
 *
 * PostgreSQL's version strings stay as they are, because pg_upgrade, Patroni
 * and many scripts parse them.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_VERSION_H
#define WALSPEED_VERSION_H

/* scripts/common.sh reads this line too, so keep its form. */
#define WALSPEED_VERSION "0.2.0"

#endif							/* WALSPEED_VERSION_H */
