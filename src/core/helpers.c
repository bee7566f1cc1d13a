/*-------------------------------------------------------------------------
 *
 * helpers.c
 *	  Starts, wakes and restarts walspeed's background processes.
 *
 * Each helper is a background worker that is registered at startup and never
 * forgotten. The server gets one more slot for each, beyond max_worker_processes,
 * and since that slot is never free, nothing else can take it. The postmaster
 * asks here before it starts one, and after one has exited.
 *
 * A helper may start late, fail or be terminated, and it exits before the
 * shutdown checkpoint. So nothing may depend on one for correctness.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "postmaster/bgworker_internals.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/pmsignal.h"
#include "storage/proc.h"
#include "storage/procsignal.h"
#include "utils/backend_status.h"
#include "utils/resowner.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"
#include "walspeed/core/backoff.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/helpers.h"
#include "walspeed/os/clock.h"
#include "walspeed/seams.h"

#define MAIN_FUNCTION "walspeed_helper_main"
#define MAX_HELPERS 32

/* A helper that has lasted this long has ended its run of failures. */
#define STEADY_MS WALSPEED_MAX_BACKOFF_MS

/* The postmaster's record of a helper. Its children inherit a copy. */
typedef struct Helper
{
	WalspeedHelper role;
	int64		started_ms;
	WalspeedBackoff exits;
} Helper;

typedef struct SharedHelper
{
	pg_atomic_uint32 proc_number;

	/* Written by the helper, and read by the postmaster once it has exited. */
	uint32		failure;		/* a hash of the last error to end it */
	bool		failed_again;	/* and it ended the process before, too */
} SharedHelper;

typedef struct Shared
{
	pg_atomic_uint32 wanted[WALSPEED_NUM_ROLES];
	pg_atomic_uint32 dozing[WALSPEED_NUM_ROLES];
	SharedHelper helpers[MAX_HELPERS];
} Shared;

static const WalspeedRole *roles;
static Helper helpers[MAX_HELPERS];
static int	num_helpers;

/* A role's helpers are those from first[role] up to first[role + 1]. */
static int	first[WALSPEED_NUM_ROLES + 1];

static Shared *shared;

/* The postmaster's: the role that has just crashed, and the one before this start. */
static int	crashed_role = -1;
static int	restart_role = -1;

/* A helper's. */
static int	my_number = -1;
static uint32 wait_event;
static emit_log_hook_type next_log_hook;

/* ---- In the postmaster ---- */

static void
register_helper(WalspeedHelper role)
{
	BackgroundWorker worker = {
		.bgw_flags = BGWORKER_SHMEM_ACCESS,
		.bgw_start_time = BgWorkerStart_PostmasterStart,
		.bgw_restart_time = WALSPEED_FIRST_BACKOFF_MS / 1000,
		.bgw_library_name = "postgres",
		.bgw_function_name = MAIN_FUNCTION,
		.bgw_main_arg = Int32GetDatum(num_helpers),
	};

	if (num_helpers == MAX_HELPERS)
		elog(FATAL, "too many walspeed helpers");
	strlcpy(worker.bgw_name, roles[role].name, BGW_MAXLEN);
	RegisterBackgroundWorker(&worker);
	helpers[num_helpers++].role = role;
}

void
walspeed_helpers_register(const WalspeedRole *table)
{
	if (!IsPostmasterEnvironment || !WALSPEED_HELPERS_ALLOWED)
		return;
	roles = table;
	for (int role = 0; role < WALSPEED_NUM_ROLES; role++)
	{
		for (int left = roles[role].count(); left > 0; left--)
			register_helper(role);
		first[role + 1] = num_helpers;
	}
}

static void
init_shmem(void *memory)
{
	shared = memory;
	for (int role = 0; role < WALSPEED_NUM_ROLES; role++)
	{
		pg_atomic_init_u32(&shared->wanted[role], roles != NULL && !roles[role].on_demand);
		pg_atomic_init_u32(&shared->dozing[role], 0);
	}
	for (int i = 0; i < num_helpers; i++)
	{
		pg_atomic_init_u32(&shared->helpers[i].proc_number, INVALID_PROC_NUMBER);
		walspeed_backoff_reset(&helpers[i].exits);
	}
	restart_role = crashed_role;
	crashed_role = -1;
}

const WalspeedShmem walspeed_helpers_shmem = {
	.name = "walspeed helpers",
	.size = sizeof(Shared),
	.init = init_shmem,
};

/* The slots for background workers: the operator's, and ours. */
int
walspeed_worker_slots(void)
{
	return max_worker_processes + num_helpers;
}

/*
 * The backends that lock tables need room for. Helpers take no such locks, and
 * with a high max_locks_per_transaction each would cost megabytes.
 */
int
walspeed_locking_backends(void)
{
	return MaxBackends - num_helpers;
}

bool
walspeed_worker_is_helper(const BackgroundWorker *worker)
{
	return strcmp(worker->bgw_library_name, "postgres") == 0 &&
		strcmp(worker->bgw_function_name, MAIN_FUNCTION) == 0;
}

/* Returns -1 for somebody else's worker. */
static int
number_of(const RegisteredBgWorker *rw)
{
	return walspeed_worker_is_helper(&rw->rw_worker) ? DatumGetInt32(rw->rw_worker.bgw_main_arg) : -1;
}

static bool
is_wanted(int number)
{
	return pg_atomic_read_u32(&shared->wanted[helpers[number].role]) != 0;
}

/* The postmaster would start this worker now. */
bool
walspeed_worker_may_start(RegisteredBgWorker *rw)
{
	int			number = number_of(rw);

	if (number < 0)
		return true;

	/* A restart that is overdue would keep the postmaster from sleeping. */
	rw->rw_crashed_at = 0;
	helpers[number].started_ms = walspeed_now_ns() / NS_PER_MS;
	return is_wanted(number);
}

/*
 * A worker has exited without crashing. Whatever its status, a helper keeps its
 * slot, and starts again after a pause. Returns true if the exit is no news.
 */
bool
walspeed_worker_exited(RegisteredBgWorker *rw)
{
	int			number = number_of(rw);
	int64		now_ms = walspeed_now_ns() / NS_PER_MS;
	Helper	   *helper;

	if (number < 0)
		return false;
	helper = &helpers[number];
	if (!is_wanted(number) || now_ms - helper->started_ms >= STEADY_MS)
		walspeed_backoff_reset(&helper->exits);
	(void) walspeed_backoff_fail(&helper->exits, 0, now_ms);

	rw->rw_terminate = false;
	rw->rw_crashed_at = GetCurrentTimestamp();
	rw->rw_worker.bgw_restart_time = helper->exits.delay_ms / 1000;
	return shared->helpers[number].failed_again;
}

/* This worker's crash is about to restart the server. */
void
walspeed_worker_crashed(RegisteredBgWorker *rw)
{
	int			number = number_of(rw);

	if (number >= 0)
		crashed_role = helpers[number].role;
}

/* ---- In any process ---- */

bool
walspeed_helper_caused_restart(WalspeedHelper role)
{
	return restart_role == role;
}

void
walspeed_helper_summon(WalspeedHelper role)
{
	/*
	 * Pairs with the postmaster's read in is_wanted(), after the signal. If
	 * it saw the signal first, it would start nothing, and might not look
	 * again for long.
	 */
	pg_atomic_write_membarrier_u32(&shared->wanted[role], 1);
	SendPostmasterSignal(PMSIGNAL_BACKGROUND_WORKER_CHANGE);
}

void
walspeed_helper_dismiss(WalspeedHelper role)
{
	/*
	 * Pairs with the write of proc_number in walspeed_helper_main(): we wake
	 * a helper that is just starting, or it sees that it is not wanted.
	 */
	pg_atomic_write_membarrier_u32(&shared->wanted[role], 0);
	(void) walspeed_helper_wake(role);
}

static ProcNumber
proc_number_of(int number)
{
	return pg_atomic_read_u32(&shared->helpers[number].proc_number);
}

int
walspeed_helpers_running(WalspeedHelper role)
{
	int			running = 0;

	for (int i = first[role]; i < first[role + 1]; i++)
		running += proc_number_of(i) != INVALID_PROC_NUMBER;
	return running;
}

bool
walspeed_helper_wake(WalspeedHelper role)
{
	bool		found = false;

	for (int i = first[role]; i < first[role + 1]; i++)
	{
		ProcNumber	proc_number = proc_number_of(i);

		if (proc_number == INVALID_PROC_NUMBER)
			continue;
		SetLatch(&GetPGProcByNumber(proc_number)->procLatch);
		found = true;
	}
	return found;
}

void
walspeed_helper_rouse(WalspeedHelper role)
{
	/* The caller's barrier pairs with the one in walspeed_helper_doze(). */
	if (unlikely(pg_atomic_read_u32(&shared->dozing[role]) != 0) &&
		pg_atomic_exchange_u32(&shared->dozing[role], 0) != 0)
		(void) walspeed_helper_wake(role);
}

/* ---- In a helper ---- */

/* A helper that has pinned a page and then sees false may still write it. */
bool
walspeed_helper_must_stop(void)
{
	return !is_wanted(my_number);
}

void
walspeed_helper_doze(void)
{
	/*
	 * Pairs with the barrier before walspeed_helper_rouse(): its caller sees
	 * this store, or we see the work.
	 */
	pg_atomic_write_membarrier_u32(&shared->dozing[helpers[my_number].role], 1);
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

/*
 * Keeps an error out of the log if the like of it ended our predecessor, and so
 * too the warnings on the way out. The view still counts it.
 */
static void
log_failure_once(ErrorData *edata)
{
	SharedHelper *me = &shared->helpers[my_number];

	if (next_log_hook)
		next_log_hook(edata);
	if ((edata->elevel == ERROR || edata->elevel == FATAL) && edata->message_id != NULL)
	{
		/* Not the message itself, which may name another block each time. */
		uint32		failure = hash_combine(hash_bytes((const unsigned char *) edata->message_id,
													  strlen(edata->message_id)),
										   edata->sqlerrcode);

		me->failed_again = failure == me->failure &&
			walspeed_now_ns() / NS_PER_MS - helpers[my_number].started_ms < STEADY_MS;
		me->failure = failure;
	}
	if (me->failed_again && edata->elevel < PANIC)
		edata->output_to_server = false;
}

static void
sign_off(int code, Datum arg)
{
	pg_atomic_write_u32(&shared->helpers[my_number].proc_number, INVALID_PROC_NUMBER);
	if (code == 0)
		shared->helpers[my_number].failure = 0;
}

/* Without a database, a background worker is not listed unless it asks to be. */
static void
appear_in_pg_stat_activity(void)
{
	/* The view finds the wait event through the process array. */
	InitProcessPhase2();
	pgstat_beinit();
	pgstat_bestart_initial();

	/* pgstat_bestart_final() would want a user. */
	pgstat_report_activity(STATE_UNDEFINED, NULL);
}

/* The entry point of every helper. "number" is its index in the table. */
void
walspeed_helper_main(Datum number)
{
	const WalspeedRole *role;

	my_number = DatumGetInt32(number);
	role = &roles[helpers[my_number].role];
	shared->helpers[my_number].failed_again = false;

	/* The default handler of SIGTERM would exit in the middle of a write. */
	pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	if (role->opens_relations)
	{
		pqsignal(SIGUSR1, procsignal_sigusr1_handler);
		ProcSignalInit(NULL, 0);
		CreateAuxProcessResourceOwner();
	}
	role->begin();
	next_log_hook = emit_log_hook;
	emit_log_hook = log_failure_once;
	wait_event = WaitEventExtensionNew(role->wait_event);
	appear_in_pg_stat_activity();
	BackgroundWorkerUnblockSignals();

	on_shmem_exit(sign_off, 0);

	/*
	 * Pairs with walspeed_helper_dismiss(): it wakes us, or we see that we
	 * are not wanted.
	 */
	pg_atomic_write_membarrier_u32(&shared->helpers[my_number].proc_number, MyProcNumber);
	for (;;)
		walspeed_helper_sleep(role->work());
}
