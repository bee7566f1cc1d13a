/*-------------------------------------------------------------------------
 *
 * simulation.h
 *	  Simulated clients and a simulated volume around the real schedule.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_SIMULATION_H
#define WALSPEED_SIMULATION_H

#include "walspeed/commit/tuning/tuning_policy.h"

#define SIM_MAX_CLIENTS 64
#define SIM_MAX_NEIGHBOURS 32

typedef enum SimServer
{
	SIM_TUNED,
	SIM_STOCK,					/* one buffered write at a time, never put off */
	SIM_RESTLESS,				/* any plan at all, every few requests */
} SimServer;

/* Any of this may change between two calls of sim_run(). Zero is none, or no limit. */
typedef struct SimWorld
{
	int			clients;
	int			rate;			/* of random arrivals; or 0 for a closed loop */
	int			cpu_us;			/* for a transaction, on one of two processors */
	int			network_us;
	int			wal_bytes;

	int			latency_us;
	int			direct_extra_us;
	int			dsync_saves_us;
	int			noise_percent;	/* the host's speed wanders by this much */
	int			iops;
	int			mbps;
	int			neighbours;		/* another program's reads in flight */
	int			stall_us;		/* added to the next "stalls" writes */
	int			stalls;
	int			standby_us;		/* a synchronous standby's flush, one at a
								 * time */
	int			round_trip_us;	/* to that standby */
	bool		lagging_reader; /* takes all WAL from the files */
} SimWorld;

typedef struct SimResult
{
	double		rate;			/* commits a second */
	double		wait_us;
	double		writes;			/* for each commit */
	double		padding;		/* for each byte of other WAL */
	double		direct;			/* the share of writes */
	double		device_bytes;	/* for each byte of other WAL */
	double		neighbour_rate;
	int			changes;		/* of the settled plan */
} SimResult;

extern WalspeedTuning sim_tuning;

/* Starts a server. */
extern void sim_start(SimServer server, bool archiving);

/*
 * Runs it for that long. The test fails if two writes in flight share a block
 * or mix direct with buffered I/O, if WAL is published before it is durable, or
 * if a commit sleeps with nobody left to wake it.
 */
extern SimResult sim_run(SimWorld world, double seconds);

#endif							/* WALSPEED_SIMULATION_H */
