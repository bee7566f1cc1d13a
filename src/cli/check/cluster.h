/*-------------------------------------------------------------------------
 *
 * cluster.h
 *	  Finds a cluster's data directory, configuration and owner.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_CHECK_CLUSTER_H
#define WALSPEED_CHECK_CLUSTER_H

#include "walspeed/cli/check/outcome.h"

typedef struct WalspeedCluster
{
	const char *data_directory;
	SimpleStringList options;	/* with which "postgres" would serve it */
} WalspeedCluster;

/*
 * "path" is a data directory, or a directory of configuration files. A process
 * that was root returns as the cluster's owner. Exits if there is no cluster
 * that it can check, and returns false, having added blockers, if errors in
 * the configuration hide the data directory.
 */
extern bool walspeed_cluster_find(const char *path, WalspeedCluster *cluster, WalspeedOutcome *outcome);

#endif							/* WALSPEED_CHECK_CLUSTER_H */
