/*-------------------------------------------------------------------------
 *
 * helpers.c
 *	  The background workers that help with replay.
 *
 * They may get no slot, start late, or be terminated. Replay never depends on
 * them, and starts them again when it can.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/pmsignal.h"
#include "storage/proc.h"
#include "storage/procsignal.h"
#include "storage/shmem.h"
#include "utils/resowner.h"
#include "utils/wait_event.h"
#include "walspeed/os/clock.h"
#include "walspeed/os/cpu.h"
#include "walspeed/replay/cleaner.h"
#include "walspeed/replay/feed.h"
#include "walspeed/replay/helpers.h"
#include "walspeed/replay/stats.h"
#include "walspeed/seams.h"

#define MAIN_FUNCTION "walspeed_helper_main"

#define RETRY_NS (5 * NS_PER_S)
#define REMIND_NS (NS_PER_S / 50)

typedef struct Role
{
	const char *name;
	const char *wait_event;

	/* Does some work, and returns for how many milliseconds to sleep, or -1. */
	long		(*work) (void);
} Role;

typedef struct Helpers
{
	pg_atomic_uint32 proc_numbers[WALSPEED_NUM_HELPERS];
	pg_atomic_uint32 dismissed;
} Helpers;

static const Role roles[WALSPEED_NUM_HELPERS] = {
	[WALSPEED_DECODER] = {"walspeed decoder", "WalspeedDecoderMain", walspeed_decoder_work},
	[WALSPEED_CLEANER] = {"walspeed cleaner", "WalspeedCleanerMain", walspeed_cleaner_work},
};

static Helpers *helpers;

/* The postmaster's: a helper has crashed; and that caused the latest restart. */
static bool crashed;
static bool restarted_after_crash;

/* The startup process's. */
static bool wanted[WALSPEED_NUM_HELPERS];
static BackgroundWorkerHandle *handles[WALSPEED_NUM_HELPERS];
static int64 next_check_ns[WALSPEED_NUM_HELPERS];

/* A helper's. */
static uint32 wait_event;

Size
walspeed_helpers_shmem_size(void)
{
	return sizeof(Helpers);
}

void
walspeed_helpers_shmem_init(void)
{
	bool		found;

	helpers = ShmemInitStruct("walspeed replay helpers", sizeof(Helpers), &found);
	for (int i = 0; i < WALSPEED_NUM_HELPERS; i++)
		pg_atomic_init_u32(&helpers->proc_numbers[i], INVALID_PROC_NUMBER);
	pg_atomic_init_u32(&helpers->dismissed, 0);
	restarted_after_crash = crashed;
	crashed = false;
}

/*
 * A crash of the startup process stops the server, but a worker's restarts it.
 * If some WAL made a helper crash, that would go on for ever.
 */
void
walspeed_worker_crashed(const char *function_name)
{
	if (strcmp(function_name, MAIN_FUNCTION) == 0)
		crashed = true;
}

static ProcNumber
proc_number(WalspeedHelper helper)
{
	return pg_atomic_read_u32(&helpers->proc_numbers[helper]);
}

bool
walspeed_helper_is_running(WalspeedHelper helper)
{
	return proc_number(helper) != INVALID_PROC_NUMBER;
}

void
walspeed_helper_wake(WalspeedHelper helper)
{
	ProcNumber	number = proc_number(helper);

	if (number != INVALID_PROC_NUMBER)
		SetLatch(&GetPGProcByNumber(number)->procLatch);
}

static void
launch(WalspeedHelper helper)
{
	BackgroundWorker worker = {
		.bgw_flags = BGWORKER_SHMEM_ACCESS,
		.bgw_start_time = BgWorkerStart_PostmasterStart,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "postgres",
		.bgw_function_name = MAIN_FUNCTION,
		.bgw_main_arg = Int32GetDatum(helper),
	};

	strlcpy(worker.bgw_name, roles[helper].name, BGW_MAXLEN);
	strlcpy(worker.bgw_type, roles[helper].name, BGW_MAXLEN);
	if (!RegisterDynamicBackgroundWorker(&worker, &handles[helper]))
		handles[helper] = NULL;
}

/* Starts the helper unless it is there. Returns when to look again. */
static int64
supervise(WalspeedHelper helper)
{
	pid_t		pid;

	switch (handles[helper] ? GetBackgroundWorkerPid(handles[helper], &pid) : BGWH_STOPPED)
	{
		case BGWH_NOT_YET_STARTED:

			/*
			 * After a crash, the postmaster ignores requests until redo
			 * starts.
			 */
			SendPostmasterSignal(PMSIGNAL_BACKGROUND_WORKER_CHANGE);
			return REMIND_NS;
		case BGWH_STOPPED:
			if (helper == WALSPEED_DECODER && !walspeed_feed_reset())
				return REMIND_NS;
			if (handles[helper])
				pfree(handles[helper]);
			launch(helper);
			return handles[helper] ? REMIND_NS : RETRY_NS;
		default:
			return RETRY_NS;
	}
}

void
walspeed_helpers_tick(int64 now_ns)
{
	/* The cleaner comes first, if there is only one slot. */
	for (int i = WALSPEED_NUM_HELPERS - 1; i >= 0; i--)
		if (wanted[i] && now_ns >= next_check_ns[i])
			next_check_ns[i] = now_ns + supervise(i);
}

/* Returns the outcome, in words for the log. */
const char *
walspeed_helpers_begin(void)
{
	if (!IsUnderPostmaster)
		return "no helpers in single-user mode";
	if (restarted_after_crash)
	{
		walspeed_report_error(&walspeed_replay_stats->report, "a helper crashed, so replay runs without helpers");
		return "no helpers, because one crashed";
	}

	wanted[WALSPEED_CLEANER] = true;
	wanted[WALSPEED_DECODER] = walspeed_cpu_count() > 1;
	walspeed_helpers_tick(walspeed_now_ns());
	if (handles[WALSPEED_CLEANER] == NULL)
		return "no helpers, because max_worker_processes leaves no slot";
	if (handles[WALSPEED_DECODER] != NULL)
		return "a cleaner and a decoder";
	return wanted[WALSPEED_DECODER] ? "a cleaner, and no slot for a decoder" :
		"a cleaner, and no processor for a decoder";
}

/* Does not wait: see walspeed_helper_must_stop(). */
void
walspeed_helpers_end(void)
{
	pg_atomic_write_membarrier_u32(&helpers->dismissed, 1);
	for (int i = 0; i < WALSPEED_NUM_HELPERS; i++)
	{
		wanted[i] = false;
		walspeed_helper_wake(i);
	}
}

/* A helper that has pinned a page and then sees false may still write it. */
bool
walspeed_helper_must_stop(void)
{
	return pg_atomic_read_u32(&helpers->dismissed) != 0;
}

/* May exit, so the caller holds no pin. Also answers procsignal barriers. */
void
walspeed_helper_sleep(long timeout_ms)
{
	if (timeout_ms != 0 && !walspeed_helper_must_stop())
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_EXIT_ON_PM_DEATH | (timeout_ms > 0 ? WL_TIMEOUT : 0),
						 timeout_ms, wait_event);
	ResetLatch(MyLatch);
	ProcessMainLoopInterrupts();
	if (walspeed_helper_must_stop() || !PostmasterIsAlive())
		proc_exit(0);
}

static void
sign_off(int code, Datum helper)
{
	pg_atomic_write_u32(&helpers->proc_numbers[DatumGetInt32(helper)], INVALID_PROC_NUMBER);
}

void
walspeed_helper_main(Datum helper)
{
	const Role *role = &roles[DatumGetInt32(helper)];

	walspeed_report_own_errors(&walspeed_replay_stats->report);

	/* The default handler of SIGTERM would exit in the middle of a write. */
	pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGUSR1, procsignal_sigusr1_handler);
	ProcSignalInit(NULL, 0);
	CreateAuxProcessResourceOwner();
	wait_event = WaitEventExtensionNew(role->wait_event);
	BackgroundWorkerUnblockSignals();

	on_shmem_exit(sign_off, helper);
	pg_atomic_write_membarrier_u32(&helpers->proc_numbers[DatumGetInt32(helper)], MyProcNumber);
	for (;;)
		walspeed_helper_sleep(role->work());
}
