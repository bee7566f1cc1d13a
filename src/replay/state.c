/*-------------------------------------------------------------------------
 *
 * state.c
 *	  Whether walspeed's replay is under way, and who takes part in it.
 *
 * There are three questions: whether this process runs the window, whether it
 * applies records, and whether the server is replaying. Today the startup
 * process does both jobs, so all three answers change together. Each caller asks
 * the question that it means, so that another process can take over a job.
 *
 * With walspeed.replay off, every answer is always no.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "port/atomics.h"
#include "walspeed/replay/state.h"
#include "walspeed/seams.h"

/* The startup process writes this, and any process may read it. */
typedef struct ReplayState
{
	pg_atomic_uint32 replaying;
	pg_atomic_uint32 io_workers;	/* a request to the postmaster */
} ReplayState;

/* Each process has its own copy of these. */
bool		walspeed_running_window;
bool		walspeed_applying_records;
bool		walspeed_analysing; /* restart/analysis.c sets this one */

static ReplayState *state;

static void
init_shmem(void *memory)
{
	state = memory;
	pg_atomic_init_u32(&state->replaying, 0);
	pg_atomic_init_u32(&state->io_workers, 0);
}

const WalspeedShmem walspeed_replay_state_shmem = {
	.name = "walspeed replay state",
	.size = sizeof(ReplayState),
	.init = init_shmem,
};

/* The startup process calls this as it enters the redo loop, and as it leaves. */
void
walspeed_replay_state_set(bool replaying)
{
	Assert(replaying != walspeed_server_is_replaying());
	walspeed_running_window = walspeed_applying_records = replaying;
	pg_atomic_write_u32(&state->replaying, replaying);
}

/*
 * Any process may ask. The answer is certain in one that applies records, and in
 * any other it may be out of date at once.
 */
bool
walspeed_server_is_replaying(void)
{
	return pg_atomic_read_u32(&state->replaying) != 0;
}

/* For the startup process, which must then signal the postmaster. 0 withdraws the request. */
void
walspeed_io_workers_request(int wanted)
{
	/*
	 * Pairs with the postmaster's receipt of the caller's signal, after which
	 * it reads the request. If the signal overtook this store, it could act
	 * on the old number, and not look again.
	 */
	pg_atomic_write_membarrier_u32(&state->io_workers, wanted);
}

/* The postmaster must check the result, since any child can damage shared memory. */
int
walspeed_io_workers_requested(void)
{
	return (int) pg_atomic_read_u32(&state->io_workers);
}
