/*-------------------------------------------------------------------------
 *
 * simulation.c
 *	  Simulated clients and a simulated volume around the real schedule.
 *
 * Each actor is due at some time, and the earliest goes next. Clients do what
 * pipeline.c does, with an event in place of each sleep and each system call.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <math.h>

#include "simulation.h"
#include "support.h"
#include "walspeed/commit/disk/schedule.h"
#include "walspeed/commit/padding.h"
#include "walspeed/commit/xlog_access.h"
#include "walspeed/core/stats.h"
#include "walspeed/os/clock.h"
#include "walspeed/os/cpu.h"

#define NEVER PG_INT64_MAX
#define CPUS 2
#define WAKE_NS (20 * NS_PER_US)
#define WRITE_CPU_NS (40 * NS_PER_US)
#define BURST_NS (50 * NS_PER_MS)

typedef enum State
{
	IDLE,
	WORKING,
	FLUSHING,
	WRITING,
	REPLICATING,
} State;

typedef struct Actor
{
	State		state;
	int64		due_ns;
	int64		began_ns;		/* its flush */
	int64		write_began_ns;
	pg_atomic_uint32 *futex;	/* that it sleeps on */
	WalspeedClient client;
	WalspeedRequest request;
	WalspeedBatchAction action;
} Actor;

typedef struct Totals
{
	uint64		commits;
	uint64		wait_ns;
	uint64		writes;
	uint64		direct_writes;
	uint64		wal_bytes;
	uint64		padding_bytes;
	uint64		device_bytes;
	uint64		read_back_bytes;
	uint64		neighbour_reads;
} Totals;

static struct
{
	SimServer	server;
	SimWorld	world;
	int64		now_ns;
	XLogRecPtr	inserted;
	XLogRecPtr	flushed;
	int64		published_ns;
	Totals		totals;

	/* The last actor is the WAL writer. */
	Actor		actors[SIM_MAX_CLIENTS + 1];
	int64		neighbour_due_ns[SIM_MAX_NEIGHBOURS];
	int64		arrival_due_ns;
	int64		cpu_free_ns[CPUS];
	int64		iops_spent_ns;
	int64		bytes_spent_ns;
	int64		standby_from_ns;	/* its latest flush */
	int64		standby_until_ns;
	int64		speed_until_ns;
	int			slowness;		/* in percent */
}			sim;

static Actor *const walwriter = &sim.actors[SIM_MAX_CLIENTS];

WalspeedTuning sim_tuning;

/* ---- What schedule.c needs of a server ---- */

static WalspeedStats stats;
WalspeedStats *walspeed_stats = &stats;
int			wal_segment_size = 16 * 1024 * 1024;
int			walspeed_debug_fault;

int
s_lock(volatile slock_t *lock, const char *file, int line, const char *func)
{
	abort();					/* there is only one process */
}

int
walspeed_cpu_count(void)
{
	return CPUS;
}

XLogRecPtr
walspeed_xlog_flushed(void)
{
	return sim.flushed;
}

void
walspeed_xlog_publish(XLogRecPtr upto)
{
	for (Actor *actor = sim.actors; actor < walwriter; actor++)
		assert_false(actor->state == WRITING && actor->action.write.wal_end <= upto);
	sim.flushed = upto;
	sim.published_ns = sim.now_ns;
}

/* ---- The machine ---- */

/* About that long, on a host whose speed changes every few tens of milliseconds. */
static int64
vary(int64 ns)
{
	if (sim.now_ns >= sim.speed_until_ns)
	{
		sim.slowness = 100 + draw(0, sim.world.noise_percent);
		sim.speed_until_ns = sim.now_ns + draw(1, 100) * NS_PER_MS;
	}
	return ns * sim.slowness / 100 * draw(90, 110) / 100;
}

static int64
compute(int64 from_ns, int64 ns)
{
	int64	   *cpu = &sim.cpu_free_ns[sim.cpu_free_ns[1] < sim.cpu_free_ns[0]];

	return *cpu = Max(*cpu, from_ns) + vary(ns);
}

static int64
admit(int64 *spent_ns, int64 units, int64 per_second)
{
	if (per_second == 0)
		return sim.now_ns;
	*spent_ns = Max(*spent_ns, sim.now_ns - BURST_NS) + units * NS_PER_S / per_second;
	return Max(*spent_ns, sim.now_ns);
}

/* When a request of that size, made now, is complete. */
static int64
transfer(int64 bytes)
{
	int64		by_iops = admit(&sim.iops_spent_ns, 1, sim.world.iops);
	int64		by_bytes = admit(&sim.bytes_spent_ns, bytes, (int64) sim.world.mbps << 20);

	return Max(by_iops, by_bytes) + vary(sim.world.latency_us * NS_PER_US);
}

static void
begin_write(Actor *actor)
{
	const WalspeedWrite *write = &actor->action.write;

	for (const Actor *other = sim.actors; other <= walwriter; other++)
		if (other->state == WRITING)
		{
			assert_int_equal(other->action.write.method.direct, write->method.direct);
			assert_true(other->action.write.upto <= write->from || write->upto <= other->action.write.from);
		}

	actor->state = WRITING;
	actor->write_began_ns = sim.now_ns;
	actor->due_ns = transfer(write->upto - write->from);
	(void) compute(sim.now_ns, WRITE_CPU_NS);
	if (write->method.direct)
		actor->due_ns += sim.world.direct_extra_us * NS_PER_US;
	if (write->method.sync == WALSPEED_SYNC_OPEN_DATASYNC)
		actor->due_ns -= sim.world.dsync_saves_us * NS_PER_US;
	if (sim.world.stalls > 0)
	{
		sim.world.stalls--;
		actor->due_ns += sim.world.stall_us * NS_PER_US;
	}
	sim.totals.writes++;
	sim.totals.direct_writes += write->method.direct;
	sim.totals.device_bytes += write->upto - write->from;
}

static void
wake_sleepers(const pg_atomic_uint32 *futex, int count)
{
	for (Actor *actor = sim.actors; actor < walwriter && count > 0; actor++)
		if (actor->futex == futex)
		{
			actor->futex = NULL;
			actor->due_ns = sim.now_ns + WAKE_NS;
			count--;
		}
}

static void
wake(WalspeedWakeups wakeups)
{
	if (wakeups.one_of)
		wake_sleepers(wakeups.one_of, 1);
	for (int i = 0; i < wakeups.count; i++)
		wake_sleepers(wakeups.all_of[i], SIM_MAX_CLIENTS);
}

/* ---- The server ---- */

static WalspeedPlan
current_plan(void)
{
	static WalspeedPlan any;

	if (draw(0, 9) == 0)
		any = draw(0, 1) ? draw(0, 2 * WALSPEED_PLAN_BULK - 1) : WALSPEED_PLAN_OVERLAP | WALSPEED_PLAN_DIRECT;
	if (sim.server == SIM_RESTLESS)
		return any;
	return sim.server == SIM_STOCK ? WALSPEED_PLAN_ONE_WRITE : sim_tuning.plan;
}

static WalspeedMethod
method_of(WalspeedPlan plan, uint32 *block_size)
{
	WalspeedMethod method = {plan & WALSPEED_PLAN_DSYNC ? WALSPEED_SYNC_OPEN_DATASYNC : WALSPEED_SYNC_FDATASYNC};

	method.direct = (plan & WALSPEED_PLAN_DIRECT) != 0;
	*block_size = method.direct ? 512 : 4096;
	return method;
}

static void
begin_transaction(Actor *actor)
{
	actor->state = WORKING;
	actor->due_ns = compute(sim.now_ns, sim.world.cpu_us * NS_PER_US) + vary(sim.world.network_us * NS_PER_US);
}

static void
begin_flush(Actor *actor)
{
	WalspeedRequest request = {.joins = true,.client = &actor->client,.fixed_delay_ns = -1};
	uint32		bytes = MAXALIGN(sim.world.wal_bytes * draw(80, 120) / 100);

	sim.inserted += bytes;
	sim.totals.wal_bytes += bytes;
	sim.totals.read_back_bytes += sim.world.lagging_reader ? bytes : 0;
	request.upto = request.target = sim.inserted;
	request.plan = current_plan();
	request.method = method_of(request.plan, &request.block_size);
	request.write_ns = sim_tuning.latency_ns;
	actor->request = request;
	actor->began_ns = sim.now_ns;
}

static void
pad(Actor *actor)
{
	int			size = walspeed_padding_size(sim.inserted, actor->request.block_size);
	bool		fits = size >= 0 && size <= actor->action.max_padding && sim.inserted + size <= actor->action.padding_limit;

	size = fits ? size : 0;
	sim.inserted += size;
	sim.totals.padding_bytes += size;
	walspeed_schedule_padded(&actor->request, &actor->action, fits ? sim.inserted : InvalidXLogRecPtr, size);
}

static void
end_write(Actor *actor)
{
	WalspeedWriteSample sample = {
		.now_ns = sim.now_ns,
		.latency_ns = sim.now_ns - actor->write_began_ns,
		.wal_bytes = actor->action.wal_bytes,
		.mattered = actor->action.mattered,
		.commits = sim.totals.commits,
		.commit_wait_ns = sim.totals.wait_ns,
		.read_back_bytes = sim.totals.read_back_bytes,
	};

	actor->state = FLUSHING;
	wake(walspeed_schedule_written(&actor->action, sim.now_ns));
	walspeed_tuning_observe(&sim_tuning, &sample);
}

static void
end_commit(Actor *actor)
{
	sim.totals.commits++;
	sim.totals.wait_ns += sim.now_ns - actor->began_ns;
	actor->state = IDLE;
	if (sim.world.rate == 0 && actor - sim.actors < sim.world.clients)
		begin_transaction(actor);
}

static void
end_flush(Actor *actor)
{
	int64		one_way_ns = sim.world.round_trip_us * NS_PER_US / 2;
	int64		received_ns = sim.published_ns + one_way_ns;

	walspeed_schedule_committed(&actor->request, sim.now_ns);
	if (sim.world.standby_us == 0)
	{
		end_commit(actor);
		return;
	}
	if (received_ns > sim.standby_from_ns)
	{
		sim.standby_from_ns = Max(received_ns, sim.standby_until_ns);
		sim.standby_until_ns = sim.standby_from_ns + vary(sim.world.standby_us * NS_PER_US);
	}
	actor->state = REPLICATING;
	actor->due_ns = actor->client.released_ns = sim.standby_until_ns + one_way_ns;
}

static void
step_client(Actor *actor)
{
	WalspeedBatchAction *action = &actor->action;

	if (actor->state == REPLICATING)
	{
		end_commit(actor);
		return;
	}
	if (actor->state == WORKING)
		begin_flush(actor);
	else if (actor->state == WRITING)
		end_write(actor);
	actor->state = FLUSHING;
	actor->futex = NULL;
	actor->due_ns = NEVER;

	while ((*action = walspeed_schedule_next(&actor->request, sim.now_ns)).kind == WALSPEED_BATCH_DO_PAD)
		pad(actor);

	if (action->kind == WALSPEED_BATCH_DO_NONE)
		end_flush(actor);
	else if (action->kind == WALSPEED_BATCH_DO_SLEEP)
	{
		actor->futex = action->futex;
		if (action->timeout_ns > 0)
			actor->due_ns = sim.now_ns + action->timeout_ns + WAKE_NS;
	}
	else
	{
		if (action->wake_members)
			wake_sleepers(action->futex, SIM_MAX_CLIENTS);
		if (action->wake_walwriter)
			walwriter->due_ns = Min(walwriter->due_ns, sim.now_ns + WAKE_NS);
		begin_write(actor);
	}
}

static void
step_walwriter(void)
{
	WalspeedWrite *zeros = &walwriter->action.write;

	walwriter->due_ns = NEVER;
	if (walwriter->state == WRITING)
	{
		walwriter->state = IDLE;
		wake(walspeed_schedule_end_zeroing(zeros));
		return;
	}
	zeros->method = method_of(current_plan(), &zeros->block_size);
	if (walspeed_schedule_begin_zeroing(zeros, false))
		begin_write(walwriter);
}

/* A transaction arrives at any connection. If that is busy, it is turned away. */
static void
step_arrivals(void)
{
	Actor	   *actor = &sim.actors[draw(0, sim.world.clients - 1)];

	for (int i = 0; i < 4 && actor->state != IDLE; i++)
		actor = &sim.actors[draw(0, sim.world.clients - 1)];
	if (actor->state == IDLE)
		begin_transaction(actor);
	sim.arrival_due_ns = sim.now_ns - log(draw(1, 1000000) / 1e6) * NS_PER_S / sim.world.rate;
}

/* ---- The run ---- */

/* Takes the next step, if that comes before the end. */
static bool
step(int64 end_ns)
{
	Actor	   *actor = walwriter;
	int64	   *other_ns = &sim.arrival_due_ns;
	bool		flushing = false;
	bool		moving = walwriter->due_ns != NEVER;

	for (Actor *client = sim.actors; client < walwriter; client++)
	{
		if (client->state == IDLE)
			continue;
		if (client->due_ns < actor->due_ns)
			actor = client;
		flushing |= client->state == FLUSHING;
		moving |= (client->state == FLUSHING || client->state == WRITING) && client->due_ns != NEVER;
	}
	assert_true(moving || !flushing);
	for (int i = 0; i < sim.world.neighbours; i++)
		if (sim.neighbour_due_ns[i] < *other_ns)
			other_ns = &sim.neighbour_due_ns[i];

	sim.now_ns = Max(sim.now_ns, Min(Min(actor->due_ns, *other_ns), end_ns));
	if (sim.now_ns == end_ns)
		return false;
	if (actor->due_ns <= *other_ns && actor == walwriter)
		step_walwriter();
	else if (actor->due_ns <= *other_ns)
		step_client(actor);
	else if (other_ns == &sim.arrival_due_ns)
		step_arrivals();
	else
	{
		*other_ns = transfer(8192);
		sim.totals.neighbour_reads++;
	}
	return true;
}

void
sim_start(SimServer server, bool archiving)
{
	static pg_attribute_aligned(64) char memory[4096];

	assert_true(walspeed_schedule_shmem.size <= sizeof(memory));
	memset(memory, 0, sizeof(memory));
	memset(&sim, 0, sizeof(sim));
	sim.server = server;
	sim.now_ns = 1000 * NS_PER_S;
	sim.inserted = sim.flushed = wal_segment_size + 64;
	walwriter->due_ns = NEVER;
	walspeed_schedule_shmem.init(memory);
	walspeed_schedule_arm(sim.inserted, 1);
	walspeed_tuning_init(&sim_tuning, WALSPEED_PLAN_GATHER | WALSPEED_PLAN_DIRECT, archiving);
}

SimResult
sim_run(SimWorld world, double seconds)
{
	int64		end_ns = sim.now_ns + seconds * NS_PER_S;
	Totals		before = sim.totals;
	uint64		changes = sim_tuning.changes;
	SimResult	result;

	sim.world = world;
	sim.arrival_due_ns = world.rate > 0 ? sim.now_ns : NEVER;
	for (int i = 0; i < world.clients && world.rate == 0; i++)
		if (sim.actors[i].state == IDLE)
			begin_transaction(&sim.actors[i]);
	while (step(end_ns))
		;

#define MOVED(field) ((double) (sim.totals.field - before.field))
	result.rate = MOVED(commits) / seconds;
	result.wait_us = MOVED(wait_ns) / MOVED(commits) / NS_PER_US;
	result.writes = MOVED(writes) / MOVED(commits);
	result.padding = MOVED(padding_bytes) / MOVED(wal_bytes);
	result.direct = MOVED(direct_writes) / MOVED(writes);
	result.device_bytes = MOVED(device_bytes) / MOVED(wal_bytes);
	result.neighbour_rate = MOVED(neighbour_reads) / seconds;
	result.changes = sim_tuning.changes - changes;
	return result;
}
