/*-------------------------------------------------------------------------
 *
 * faults.h
 *	  Ways for a test build to do wrong on purpose.
 *
 * A crash test that finds no harm proves little unless it would have found some.
 * So each protection can be left out, with walspeed.debug_fault, and its test
 * must then fail. Outside a build with injection points, and in pg_walspeed,
 * WALSPEED_FAULT() is constant false and costs nothing.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_FAULTS_H
#define WALSPEED_FAULTS_H

/* Protections that a test build can leave out, to prove that its tests notice. */
typedef enum WalspeedFault
{
	WALSPEED_FAULT_NONE,
	WALSPEED_FAULT_NO_FLUSH,
	WALSPEED_FAULT_PUBLISH_EARLY,
	WALSPEED_FAULT_OVERLAP,
	WALSPEED_FAULT_ZERO_OVERLAP,
	WALSPEED_FAULT_MIXED_METHODS,
	WALSPEED_FAULT_NO_PAGE_ZEROING,
	WALSPEED_FAULT_NO_NAME_FLUSH,
	WALSPEED_FAULT_NO_ARCHIVE_REPAIR,
	WALSPEED_FAULT_NO_SCRUB,
	WALSPEED_FAULT_NO_SCRUB_FLUSH,
	WALSPEED_FAULT_NO_SALVAGE_FLUSH,
	WALSPEED_FAULT_NO_DAMAGE_CHECK,
	WALSPEED_FAULT_NO_LOAD_SYNC,
	WALSPEED_FAULT_NO_LOAD_LOG,
	WALSPEED_FAULT_LOG_TRUNCATED,
	WALSPEED_FAULT_LOW_BOUND,
	WALSPEED_FAULT_FILE_SIZE_BOUND,
	WALSPEED_FAULT_NO_STORE_FENCE,
	WALSPEED_FAULT_OWN_LINES_ONLY,
	WALSPEED_FAULT_NO_SEGMENT_ZEROING,
	WALSPEED_FAULT_NO_ZERO_FLUSH,
	WALSPEED_FAULT_NO_HEADER_FLUSH,
	WALSPEED_FAULT_NO_DRAIN_FLUSH,
	WALSPEED_FAULT_NO_OFFLINE_DRAIN_FLUSH,
	WALSPEED_FAULT_NO_FENCE_FLUSH,
	WALSPEED_FAULT_LOST_WAKEUP,
	WALSPEED_FAULT_NO_DATA_SYNC,
	WALSPEED_FAULT_DATA_SYNC_FAILS,
	WALSPEED_FAULT_NO_WAL_SYNC,
	WALSPEED_FAULT_NO_SYNC_REQUEST,
	WALSPEED_FAULT_NO_MIN_RECOVERY_POINT,
	WALSPEED_FAULT_STALE_MIN_RECOVERY_POINT,
	WALSPEED_FAULT_STALE_FILES,
	WALSPEED_FAULT_FORGET_CHANGE,
	WALSPEED_FAULT_NO_READ_BARRIER,
	WALSPEED_FAULT_HINTS_LOST,
	WALSPEED_FAULT_READ_OVERWRITTEN,
	WALSPEED_FAULT_NO_MAP_CHAIN,
	WALSPEED_FAULT_NO_CANCELLING,
	WALSPEED_FAULT_NO_CATCH_UP_LOCK,
	WALSPEED_FAULT_NO_SETTLING,
	WALSPEED_FAULT_NO_CHECKPOINT_WAIT,
	WALSPEED_FAULT_NO_REBUILD_FOR_COPY,
	WALSPEED_FAULT_NO_RELOADS,
	WALSPEED_FAULT_NO_TRIM_SYNC,
	WALSPEED_FAULT_NO_STANDBY_SNAPSHOT,
	WALSPEED_FAULT_PENDING_AT_RESTARTPOINT,
} WalspeedFault;

#if defined(USE_INJECTION_POINTS) && !defined(FRONTEND)
extern int	walspeed_debug_fault;
#define WALSPEED_FAULT(name) (walspeed_debug_fault == WALSPEED_FAULT_##name)
#else
#define WALSPEED_FAULT(name) false
#endif

/* A test build can do without helpers, whatever the fault, to show that none is needed. */
#ifdef USE_INJECTION_POINTS
extern bool walspeed_debug_helpers;
#define WALSPEED_HELPERS_ALLOWED walspeed_debug_helpers
#else
#define WALSPEED_HELPERS_ALLOWED true
#endif

/* It can also change the way of writing WAL at random, to show that every change is safe. */
#ifdef USE_INJECTION_POINTS
extern bool walspeed_debug_restless;
#define WALSPEED_RESTLESS walspeed_debug_restless
#else
#define WALSPEED_RESTLESS false
#endif

/* For walspeed_settings_define(). It does nothing but in a test build. */
extern void walspeed_faults_define_settings(void);

#endif							/* WALSPEED_FAULTS_H */
