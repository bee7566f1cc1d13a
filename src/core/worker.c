/*-------------------------------------------------------------------------
 *
 * worker.c
 *	  The background worker.
 *
 * It may get no slot, and it exits before the shutdown checkpoint, so nothing
 * may depend on it for correctness.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/proc.h"
#include "storage/shmem.h"
#include "utils/wait_event.h"
#include "walspeed/core/stats.h"
#include "walspeed/core/worker.h"
#include "walspeed/seams.h"

#define RESTART_DELAY_S 10

bool		walspeed_am_worker;

static WalspeedJob worker_job;
static pg_atomic_uint32 *worker_proc_number;

void
walspeed_worker_register(WalspeedJob job)
{
	BackgroundWorker worker = {
		.bgw_name = "walspeed worker",
		.bgw_type = "walspeed worker",
		.bgw_flags = BGWORKER_SHMEM_ACCESS,
		.bgw_start_time = BgWorkerStart_PostmasterStart,
		.bgw_restart_time = RESTART_DELAY_S,
		.bgw_library_name = "postgres",
		.bgw_function_name = "walspeed_worker_main",
	};

	worker_job = job;
	RegisterBackgroundWorker(&worker);
}

Size
walspeed_worker_shmem_size(void)
{
	return sizeof(pg_atomic_uint32);
}

void
walspeed_worker_shmem_init(void)
{
	bool		found;

	worker_proc_number = ShmemInitStruct("walspeed worker", sizeof(pg_atomic_uint32), &found);
	pg_atomic_init_u32(worker_proc_number, INVALID_PROC_NUMBER);
}

bool
walspeed_worker_is_running(void)
{
	return (ProcNumber) pg_atomic_read_u32(worker_proc_number) != INVALID_PROC_NUMBER;
}

/* Safe in a critical section. Returns false if there is no worker. */
bool
walspeed_worker_wake(void)
{
	ProcNumber	number = pg_atomic_read_u32(worker_proc_number);

	if (number != INVALID_PROC_NUMBER)
		SetLatch(&GetPGProcByNumber(number)->procLatch);
	return number != INVALID_PROC_NUMBER;
}

static void
sign_off(int code, Datum arg)
{
	pg_atomic_write_u32(worker_proc_number, INVALID_PROC_NUMBER);
}

void
walspeed_worker_main(Datum arg)
{
	uint32		wait_event = WaitEventExtensionNew("WalspeedWorkerMain");

	walspeed_am_worker = true;
	walspeed_report_own_errors(&walspeed_stats->report);
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
	BackgroundWorkerUnblockSignals();
	on_shmem_exit(sign_off, 0);
	pg_atomic_write_u32(worker_proc_number, MyProcNumber);

	for (;;)
	{
		ResetLatch(MyLatch);
		ProcessMainLoopInterrupts();
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 worker_job(), wait_event);
	}
}
