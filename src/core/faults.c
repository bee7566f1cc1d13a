/*-------------------------------------------------------------------------
 *
 * faults.c
 *	  Defines the walspeed.debug_* settings, which only a test build has.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/guc.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/injection.h"
#include "walspeed/os/pmem_sim.h"

#ifdef USE_INJECTION_POINTS
bool		walspeed_debug_helpers = true;
bool		walspeed_debug_restless = false;
int			walspeed_debug_fault = WALSPEED_FAULT_NONE;

static const struct config_enum_entry fault_options[] = {
	{"none", WALSPEED_FAULT_NONE, false},
	{"no_flush", WALSPEED_FAULT_NO_FLUSH, false},
	{"publish_early", WALSPEED_FAULT_PUBLISH_EARLY, false},
	{"overlap", WALSPEED_FAULT_OVERLAP, false},
	{"zero_overlap", WALSPEED_FAULT_ZERO_OVERLAP, false},
	{"mixed_methods", WALSPEED_FAULT_MIXED_METHODS, false},
	{"no_page_zeroing", WALSPEED_FAULT_NO_PAGE_ZEROING, false},
	{"no_name_flush", WALSPEED_FAULT_NO_NAME_FLUSH, false},
	{"no_archive_repair", WALSPEED_FAULT_NO_ARCHIVE_REPAIR, false},
	{"no_scrub", WALSPEED_FAULT_NO_SCRUB, false},
	{"no_scrub_flush", WALSPEED_FAULT_NO_SCRUB_FLUSH, false},
	{"no_salvage_flush", WALSPEED_FAULT_NO_SALVAGE_FLUSH, false},
	{"no_damage_check", WALSPEED_FAULT_NO_DAMAGE_CHECK, false},
	{"no_load_sync", WALSPEED_FAULT_NO_LOAD_SYNC, false},
	{"no_load_log", WALSPEED_FAULT_NO_LOAD_LOG, false},
	{"log_truncated", WALSPEED_FAULT_LOG_TRUNCATED, false},
	{"low_bound", WALSPEED_FAULT_LOW_BOUND, false},
	{"file_size_bound", WALSPEED_FAULT_FILE_SIZE_BOUND, false},
	{"no_store_fence", WALSPEED_FAULT_NO_STORE_FENCE, false},
	{"own_lines_only", WALSPEED_FAULT_OWN_LINES_ONLY, false},
	{"no_segment_zeroing", WALSPEED_FAULT_NO_SEGMENT_ZEROING, false},
	{"no_zero_flush", WALSPEED_FAULT_NO_ZERO_FLUSH, false},
	{"no_header_flush", WALSPEED_FAULT_NO_HEADER_FLUSH, false},
	{"no_drain_flush", WALSPEED_FAULT_NO_DRAIN_FLUSH, false},
	{"no_offline_drain_flush", WALSPEED_FAULT_NO_OFFLINE_DRAIN_FLUSH, false},
	{"no_fence_flush", WALSPEED_FAULT_NO_FENCE_FLUSH, false},
	{"lost_wakeup", WALSPEED_FAULT_LOST_WAKEUP, false},
	{"early_confirmed", WALSPEED_FAULT_EARLY_CONFIRMED, false},
	{"early_in_pg_wal", WALSPEED_FAULT_EARLY_IN_PG_WAL, false},
	{"early_reported", WALSPEED_FAULT_EARLY_REPORTED, false},
	{"early_kept", WALSPEED_FAULT_EARLY_KEPT, false},
	{"early_unbounded", WALSPEED_FAULT_EARLY_UNBOUNDED, false},
	{"early_inconsistent", WALSPEED_FAULT_EARLY_INCONSISTENT, false},
	{"no_early_switch", WALSPEED_FAULT_NO_EARLY_SWITCH, false},
	{"no_marker_flush", WALSPEED_FAULT_NO_MARKER_FLUSH, false},
	{"no_fork_point", WALSPEED_FAULT_NO_FORK_POINT, false},
	{"checkpoint_early", WALSPEED_FAULT_CHECKPOINT_EARLY, false},
	{"early_for_several", WALSPEED_FAULT_EARLY_FOR_SEVERAL, false},
	{"tail_replayed", WALSPEED_FAULT_TAIL_REPLAYED, false},
	{"tail_holds_replayed", WALSPEED_FAULT_TAIL_HOLDS_REPLAYED, false},
	{"tail_dropped", WALSPEED_FAULT_TAIL_DROPPED, false},
	{"tail_not_compared", WALSPEED_FAULT_TAIL_NOT_COMPARED, false},
	{"no_tail_drop_flush", WALSPEED_FAULT_NO_TAIL_DROP_FLUSH, false},
	{"tail_not_reported", WALSPEED_FAULT_TAIL_NOT_REPORTED, false},
	{"tail_unpromoted", WALSPEED_FAULT_TAIL_UNPROMOTED, false},
	{"no_adoption", WALSPEED_FAULT_NO_ADOPTION, false},
	{"no_adoption_record", WALSPEED_FAULT_NO_ADOPTION_RECORD, false},
	{"no_adoption_flush", WALSPEED_FAULT_NO_ADOPTION_FLUSH, false},
	{"fork_after_tail", WALSPEED_FAULT_FORK_AFTER_TAIL, false},
	{"no_fork_record", WALSPEED_FAULT_NO_FORK_RECORD, false},
	{"one_fork_record", WALSPEED_FAULT_ONE_FORK_RECORD, false},
	{"adopted_follows", WALSPEED_FAULT_ADOPTED_FOLLOWS, false},
	{"adopted_stops_cleanly", WALSPEED_FAULT_ADOPTED_STOPS_CLEANLY, false},
	{"tail_trusts_history", WALSPEED_FAULT_TAIL_TRUSTS_HISTORY, false},
	{"tail_left_early", WALSPEED_FAULT_TAIL_LEFT_EARLY, false},
	{"adopted_serves", WALSPEED_FAULT_ADOPTED_SERVES, false},
	{"timeline_reused", WALSPEED_FAULT_TIMELINE_REUSED, false},
	{"no_data_sync", WALSPEED_FAULT_NO_DATA_SYNC, false},
	{"data_sync_fails", WALSPEED_FAULT_DATA_SYNC_FAILS, false},
	{"no_wal_sync", WALSPEED_FAULT_NO_WAL_SYNC, false},
	{"no_sync_request", WALSPEED_FAULT_NO_SYNC_REQUEST, false},
	{"no_min_recovery_point", WALSPEED_FAULT_NO_MIN_RECOVERY_POINT, false},
	{"stale_min_recovery_point", WALSPEED_FAULT_STALE_MIN_RECOVERY_POINT, false},
	{"stale_files", WALSPEED_FAULT_STALE_FILES, false},
	{"forget_change", WALSPEED_FAULT_FORGET_CHANGE, false},
	{"no_read_barrier", WALSPEED_FAULT_NO_READ_BARRIER, false},
	{"hints_lost", WALSPEED_FAULT_HINTS_LOST, false},
	{"read_overwritten", WALSPEED_FAULT_READ_OVERWRITTEN, false},
	{"stale_head_start", WALSPEED_FAULT_STALE_HEAD_START, false},
	{"no_map_chain", WALSPEED_FAULT_NO_MAP_CHAIN, false},
	{"no_cancelling", WALSPEED_FAULT_NO_CANCELLING, false},
	{"no_catch_up_lock", WALSPEED_FAULT_NO_CATCH_UP_LOCK, false},
	{"no_settling", WALSPEED_FAULT_NO_SETTLING, false},
	{"no_checkpoint_wait", WALSPEED_FAULT_NO_CHECKPOINT_WAIT, false},
	{"no_rebuild_for_copy", WALSPEED_FAULT_NO_REBUILD_FOR_COPY, false},
	{"no_reloads", WALSPEED_FAULT_NO_RELOADS, false},
	{"no_trim_sync", WALSPEED_FAULT_NO_TRIM_SYNC, false},
	{"no_twophase_sync", WALSPEED_FAULT_NO_TWOPHASE_SYNC, false},
	{"no_sync_for_room", WALSPEED_FAULT_NO_SYNC_FOR_ROOM, false},
	{"no_standby_snapshot", WALSPEED_FAULT_NO_STANDBY_SNAPSHOT, false},
	{"pending_at_restartpoint", WALSPEED_FAULT_PENDING_AT_RESTARTPOINT, false},
	{NULL, 0, false}
};
#endif

void
walspeed_faults_define_settings(void)
{
#ifdef USE_INJECTION_POINTS
	DefineCustomStringVariable("walspeed.debug_pmem_shadow",
							   "Sets the directory of the persistent-memory simulator.",
							   "It must exist. An empty string turns the simulator off.",
							   &walspeed_pmem_sim_directory,
							   "",
							   PGC_POSTMASTER, GUC_NOT_IN_SAMPLE, NULL, NULL, NULL);
	DefineCustomStringVariable("walspeed.debug_injection_directory",
							   "Sets the directory whose files attach walspeed's injection points.",
							   "An empty string attaches none.",
							   &walspeed_injection_directory,
							   "",
							   PGC_POSTMASTER, GUC_NOT_IN_SAMPLE, NULL, NULL, NULL);
	DefineCustomBoolVariable("walspeed.debug_helpers",
							 "Runs walspeed's background processes.",
							 "With \"off\", for tests, there are none; the default is \"on\".",
							 &walspeed_debug_helpers,
							 true,
							 PGC_POSTMASTER, GUC_NOT_IN_SAMPLE, NULL, NULL, NULL);
	DefineCustomBoolVariable("walspeed.debug_restless",
							 "Changes the way of writing WAL at random, every few writes.",
							 "It is for tests; the default is \"off\".",
							 &walspeed_debug_restless,
							 false,
							 PGC_POSTMASTER, GUC_NOT_IN_SAMPLE, NULL, NULL, NULL);
	DefineCustomEnumVariable("walspeed.debug_fault",
							 "Leaves out one protection, for testing the tests.",
							 "Any value but \"none\" can lose data.",
							 &walspeed_debug_fault,
							 WALSPEED_FAULT_NONE, fault_options,
							 PGC_POSTMASTER, GUC_NOT_IN_SAMPLE, NULL, NULL, NULL);
#endif
}
