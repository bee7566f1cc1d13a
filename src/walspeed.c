/*-------------------------------------------------------------------------
 *
 * walspeed.c
 *	  Wires walspeed's parts into the life of the server.
 *
 * The patches to PostgreSQL call only what seams.h declares. The code behind
 * that is in these folders:
 *
 *   os/         system calls, devices and persistent memory
 *   core/       settings, shared memory, counters and background processes
 *   pool/       shared buffers
 *   commit/     writing WAL; start at engine.c
 *   replay/     recovery and standbys; start at replay.c
 *   skip/       bulk loads under wal_level = minimal; start at skip.c
 *   preflight/  the server's part of "pg_walspeed check"
 *   extension/  the views
 *   cli/        pg_walspeed
 *
 * Each of the first three may use those above it. commit/, replay/ and skip/
 * may use those three, and never each other. Only this file and the last
 * three see across them, and "make lint" checks that.
 *
 * docs/internals/architecture.md has the design.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"
#include "walspeed/commit/choice.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/ring/attach.h"
#include "walspeed/commit/segments/segment.h"
#include "walspeed/commit/stale/in_use.h"
#include "walspeed/commit/stale/scrub.h"
#include "walspeed/commit/stream/claims.h"
#include "walspeed/commit/stream/standing.h"
#include "walspeed/commit/tail/tail.h"
#include "walspeed/commit/worker.h"
#include "walspeed/core/commit_waits.h"
#include "walspeed/core/helpers.h"
#include "walspeed/core/settings.h"
#include "walspeed/core/shmem.h"
#include "walspeed/core/stats.h"
#include "walspeed/os/pmem_sim.h"
#include "walspeed/pool/lookup.h"
#include "walspeed/replay/records/decoder.h"
#include "walspeed/replay/replay.h"
#include "walspeed/replay/restart/catch_up.h"
#include "walspeed/replay/restart/head_start.h"
#include "walspeed/replay/restart/chains.h"
#include "walspeed/replay/restart/mode.h"
#include "walspeed/replay/restart/restart.h"
#include "walspeed/replay/state.h"
#include "walspeed/replay/stats.h"
#include "walspeed/replay/writes/cleaner.h"
#include "walspeed/replay/writes/data_sync.h"
#include "walspeed/replay/writes/stale_files.h"
#include "walspeed/seams.h"
#include "walspeed/skip/skip.h"
#include "walspeed/version.h"

/* All of our shared memory, in the order in which it is set up. */
static const WalspeedShmem *const shmem[] = {
	&walspeed_stats_shmem,
	&walspeed_helpers_shmem,
	&walspeed_commit_waits_shmem,
	&walspeed_lookup_shmem,
	&walspeed_skip_shmem,
	&walspeed_segment_shmem,
	&walspeed_tail_shmem,
	&walspeed_choice_shmem,
	&walspeed_engine_shmem,
	&walspeed_standing_shmem,
	&walspeed_claims_shmem,
	&walspeed_replay_stats_shmem,
	&walspeed_replay_state_shmem,
	&walspeed_cleaner_shmem,
	&walspeed_stale_files_shmem,
	&walspeed_data_sync_shmem,
	&walspeed_decoder_shmem,
	&walspeed_restart_mode_shmem,
	&walspeed_chains_shmem,
	&walspeed_catch_up_shmem,
	&walspeed_head_start_shmem,
	NULL
};

/* Our background processes. core/helpers.c starts and supervises them. */
static const WalspeedRole roles[WALSPEED_NUM_ROLES] = {
	[WALSPEED_WORKER] = {
		.name = "walspeed worker",
		.wait_event = "WalspeedWorkerMain",
		.count = walspeed_worker_count,
		.begin = walspeed_worker_begin,
		.work = walspeed_worker_work,
	},
	[WALSPEED_DECODER] = {
		.name = "walspeed decoder",
		.wait_event = "WalspeedDecoderMain",
		.on_demand = true,
		.count = walspeed_replay_helpers_of_a_kind,
		.begin = walspeed_decoder_begin,
		.work = walspeed_decoder_work,
	},
	[WALSPEED_CLEANER] = {
		.name = "walspeed cleaner",
		.wait_event = "WalspeedCleanerMain",
		.on_demand = true,
		.opens_relations = true,
		.count = walspeed_replay_helpers_of_a_kind,
		.begin = walspeed_cleaner_begin,
		.work = walspeed_cleaner_work,
	},
	[WALSPEED_REBUILDER] = {
		.name = "walspeed rebuilder",
		.wait_event = "WalspeedRebuilderMain",
		.on_demand = true,
		.opens_relations = true,
		.count = walspeed_rebuilder_count,
		.begin = walspeed_rebuilder_begin,
		.work = walspeed_rebuilder_work,
	},
};

/*
 * The postmaster or a standalone backend calls this once it has loaded
 * shared_preload_libraries. "postgres -C" gets this far and through
 * walspeed_shmem_size(), perhaps beside a running server, so neither may touch
 * a file.
 */
void
walspeed_init(void)
{
	walspeed_settings_define(walspeed_preflight ? LOG : FATAL);
	walspeed_engine_select();
	walspeed_helpers_register(roles);
}

Size
walspeed_shmem_size(void)
{
	return walspeed_shmem_total(shmem);
}

/* Runs with the data directory locked, and again after each crash. */
void
walspeed_shmem_init(void)
{
	walspeed_in_use_by_server();
	walspeed_shmem_create(shmem);
}

/*
 * The startup process calls this before recovery reads any WAL, when messages
 * already reach the server's log. A crashed ring is drained first, since all
 * that follows takes pg_wal to be complete.
 */
void
walspeed_startup(const ControlFileData *control)
{
	if (IsBootstrapProcessingMode())
		return;
	ereport(IsPostmasterEnvironment ? LOG : NOTICE, errmsg("walspeed: version %s", WALSPEED_VERSION));
	walspeed_stats_name_wait_events();
	walspeed_pmem_sim_reset();
	walspeed_ring_recover(control);
	walspeed_tail_startup(control);
	walspeed_scrub_startup(control);
	walspeed_restart_startup(control, walspeed_wal_is_given_up());
	if (walspeed_engine && walspeed_engine->startup)
		walspeed_engine->startup();
	walspeed_choice_announce();
	walspeed_skip_announce();
}

/* The logger outlives a crash, and would keep the locks that it has inherited. */
void
walspeed_logger_started(void)
{
	walspeed_ring_detach();
	walspeed_in_use_release();
}
