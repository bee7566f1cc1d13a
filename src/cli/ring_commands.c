/*-------------------------------------------------------------------------
 *
 * ring_commands.c
 *	  The commands of pg_walspeed that act on a stopped server's ring.
 *
 * Once no ring is left, each of them goes on in tail_commands.c and
 * wal_commands.c.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "common/controldata_utils.h"
#include "common/logging.h"
#include "walspeed/cli/report_problem.h"
#include "walspeed/cli/ring_commands.h"
#include "walspeed/cli/tail_commands.h"
#include "walspeed/cli/wal_commands.h"
#include "walspeed/commit/ring/drain_offline.h"
#include "walspeed/commit/ring/locate.h"
#include "walspeed/commit/ring/verify.h"
#include "walspeed/commit/stale/damage.h"
#include "walspeed/commit/stale/in_use.h"

typedef enum Finding
{
	FOUND_SERVER,
	FOUND_NO_RING,
	FOUND_BACKUP,				/* a fence that was copied along with an
								 * online backup */
	FOUND_RING,					/* locked, and sound within "extent" */
	FOUND_PROBLEM,
} Finding;

/* examine() sets these, for the one command that this process runs. */
static ControlFileData *control;
static WalspeedRingFile ring = {.fd = -1};
static WalspeedRingExtent extent;
static WalspeedRingProblem problem;
static long server_pid;

static bool
server_is_running(void)
{
	FILE	   *file = fopen("postmaster.pid", "r");

	if (file == NULL)
		return false;

	/* A single-user server's is negative. */
	server_pid = fscanf(file, "%ld", &server_pid) == 1 ? labs(server_pid) : 0;
	fclose(file);
	return server_pid > 0 && server_pid != getpid() && server_pid != getppid() &&
		(kill(server_pid, 0) == 0 || errno == EPERM);
}

static void
read_control_file(void)
{
	bool		crc_ok;

	control = get_controlfile(".", &crc_ok);
	if (!crc_ok || control->pg_control_version != PG_CONTROL_VERSION)
		pg_fatal("file \"global/pg_control\" is corrupt, or is not of PostgreSQL %s", PG_MAJORVERSION);
}

/* With no fence to give the token, a ring must name this directory as its owner. */
static Finding
open_unfenced(const char *path, const WalspeedRingSearch *search)
{
	WalspeedRingOwner self;

	if (!walspeed_ring_identify(&self, &problem) || !walspeed_ring_open(&ring, path, search, &problem))
		return FOUND_PROBLEM;
	if (!walspeed_ring_is_owned_by(&ring.header, &self))
	{
		walspeed_ring_fail(&problem, WALSPEED_RING_FOREIGN, "ring \"%s\" is another cluster's: it was last used by \"%s\"",
						   ring.path, ring.header.owner.path);
		return FOUND_PROBLEM;
	}
	return ring.header.state == WALSPEED_RING_ARMED || walspeed_fence_exists() ? FOUND_RING : FOUND_NO_RING;
}

/*
 * Opens and locks the ring that this directory depends on, or the one at
 * "path".
 */
static Finding
open_ring(const char *path, bool wait)
{
	WalspeedRingSearch search = {NULL, -1, wait};
	WalspeedFence fence;
	WalspeedFence again;

	if (!walspeed_fence_exists())
		return path ? open_unfenced(path, &search) : FOUND_NO_RING;
	if (walspeed_ring_is_restored_backup(-1))
		return FOUND_BACKUP;
	if (!walspeed_fence_read(&fence, &problem))
		return path && problem.kind == WALSPEED_RING_MISSING ? open_unfenced(path, &search) : FOUND_PROBLEM;
	if (!walspeed_ring_locate(&ring, &fence, path, &search, &problem))
		return FOUND_PROBLEM;

	/* Whoever had the lock before us may have drained it. */
	if (!walspeed_fence_exists())
		return FOUND_NO_RING;
	if (!walspeed_fence_read(&again, &problem) || !walspeed_ring_token_equal(&fence.token, &again.token))
		pg_fatal("a server was started meanwhile");
	return FOUND_RING;
}

/*
 * Finds out the state of the data directory, and changes nothing. The locks
 * that it takes last until we exit, so that no server starts meanwhile.
 *
 * A process id can be reused, after a reboot above all. So postmaster.pid
 * counts only where no locked ring shows that no server is running: stock
 * cannot pass a fence.
 */
static Finding
examine(const char *path)
{
	Finding		finding;

	if (!walspeed_in_use_exclusively(!server_is_running()))
		return FOUND_SERVER;
	finding = open_ring(path, !server_is_running());
	if ((ring.fd < 0 || !walspeed_fence_exists()) && server_is_running())
		return FOUND_SERVER;
	read_control_file();
	extent = (WalspeedRingExtent)
	{
		ring.header.drained, ring.header.drained.lsn
	};
	if (finding == FOUND_RING && !walspeed_ring_verify(&ring, control, &extent, &problem))
		return FOUND_PROBLEM;
	return finding;
}

static WalspeedExit
refuse_while_running(void)
{
	pg_log_error("a server is running in this data directory (PID: %ld)", server_pid);
	pg_log_error_hint("Stop it first; a clean stop drains the ring. If that process is not a server, and none is running in another container, remove \"postmaster.pid\".");
	return WALSPEED_EXIT_RUNNING;
}

WalspeedExit
walspeed_status(const WalspeedOptions *options)
{
	WalspeedExit status;

	switch (examine(options->ring_path))
	{
		case FOUND_SERVER:
			printf("state: running\nA server is running (PID: %ld), %s a ring.\n",
				   server_pid, walspeed_fence_exists() ? "and depends on" : "and does not now depend on");
			return WALSPEED_EXIT_RUNNING;
		case FOUND_NO_RING:
			if ((status = walspeed_tail_status(control)) != WALSPEED_EXIT_CLEAR ||
				(status = walspeed_wal_status(control)) != WALSPEED_EXIT_CLEAR)
				return status;
			printf("state: clear\nNo ring needs to be drained. Stock PostgreSQL can start here%s.\n",
				   walspeed_crashed_as_primary(control) ?
				   ", but after this crash run \"pg_walspeed drain\" first, to erase stale WAL" : "");
			return WALSPEED_EXIT_CLEAR;
		case FOUND_BACKUP:
			printf("state: needs drain\nThis is a restored backup, which needs no ring. Draining only lifts the fence.\n");
			return WALSPEED_EXIT_NEEDS_DRAIN;
		case FOUND_RING:
			printf("state: needs drain\nring: %s\nWAL: %X/%X to %X/%X on timeline %u\n",
				   ring.path, LSN_FORMAT_ARGS(ring.header.drained.lsn), LSN_FORMAT_ARGS(extent.end.lsn), ring.header.tli);
			if (extent.confirmed < extent.end.lsn)
				printf("tail: %X/%X to %X/%X\nThat much is unconfirmed, and may hold acknowledged commits. "
					   "Start walspeed, and let the standby reconnect or promote it.\n",
					   LSN_FORMAT_ARGS(extent.confirmed), LSN_FORMAT_ARGS(extent.end.lsn));
			else
				printf("Start walspeed, or run \"pg_walspeed drain\" before starting stock PostgreSQL.\n");
			return WALSPEED_EXIT_NEEDS_DRAIN;
		case FOUND_PROBLEM:
			break;
	}
	if (problem.kind == WALSPEED_RING_IO_ERROR)
		return walspeed_report_problem(&problem);
	printf("state: unusable\ncause: %s\n%s\n", problem.cause, walspeed_ring_next_step(&problem));
	return WALSPEED_EXIT_UNUSABLE;
}

static WalspeedExit
drain_the_rest(const WalspeedOptions *options)
{
	WalspeedExit status = walspeed_tail_drain(control, options->drop_tail);

	return status == WALSPEED_EXIT_CLEAR ? walspeed_wal_erase_stale(control) : status;
}

WalspeedExit
walspeed_drain(const WalspeedOptions *options)
{
	WalspeedExit status;
	XLogRecPtr	end_lsn;
	bool		owned;

	switch (examine(options->ring_path))
	{
		case FOUND_SERVER:
			return refuse_while_running();
		case FOUND_NO_RING:
			printf("No ring needs to be drained.\n");
			return drain_the_rest(options);
		case FOUND_BACKUP:
			if (!walspeed_fence_remove(&problem))
				break;
			printf("Lifted the fence of a restored backup, and left its ring alone.\n");
			return walspeed_tail_drain(control, options->drop_tail);
		case FOUND_RING:
			if (!walspeed_ring_drain_offline(&ring, control, &end_lsn, &owned, &problem))
				break;
			printf("Drained ring \"%s\" from %X/%X to %X/%X.\n",
				   ring.path, LSN_FORMAT_ARGS(ring.header.drained.lsn), LSN_FORMAT_ARGS(end_lsn));
			if (!owned)
				printf("The ring was only read, because it belongs to the data directory that was at \"%s\".\n",
					   ring.header.owner.path);
			if ((status = drain_the_rest(options)) == WALSPEED_EXIT_CLEAR)
				printf("Stock PostgreSQL can start here.\n");
			return status;
		case FOUND_PROBLEM:
			break;
	}
	return walspeed_report_problem(&problem);
}

/* A file whose header cannot be read has only its name to go by. */
static bool
is_ours(const WalspeedRingOwner *self)
{
	char		name[WALSPEED_RING_NAME_BYTES];

	if (ring.fd >= 0 || problem.kind == WALSPEED_RING_FOREIGN)
		return walspeed_ring_is_owned_by(&ring.header, self);
	walspeed_ring_name(name, self, control->system_identifier);
	return problem.kind == WALSPEED_RING_DAMAGED && strcmp(last_dir_separator(ring.path) + 1, name) == 0;
}

/* Keeps the file for an expert, out of the way of the next ring. Another directory's stays put. */
static bool
set_aside_if_ours(void)
{
	WalspeedRingOwner self;
	char		suffix[64];

	if (!walspeed_ring_identify(&self, &problem))
		return false;
	if (!is_ours(&self))
		return true;
	snprintf(suffix, sizeof(suffix), "discarded-%lld", (long long) time(NULL));
	if (!walspeed_ring_set_aside(&ring, suffix, &problem))
		return false;
	printf("Kept the ring as \"%s\".\n", ring.path);
	return true;
}

static WalspeedExit
warn_of_loss(void)
{
	pg_log_warning("commits may be lost, and data pages may be ahead of the WAL that is left");
	pg_log_warning_hint("Start the server, dump its databases, and restore them into a new cluster. Rebuild its standbys.");
	return WALSPEED_EXIT_CLEAR;
}

WalspeedExit
walspeed_discard(const WalspeedOptions *options)
{
	Finding		finding = examine(options->ring_path);
	bool		fenced = walspeed_fence_exists();

	if (finding == FOUND_SERVER)
		return refuse_while_running();
	if (finding == FOUND_NO_RING)
	{
		if (walspeed_tail_give_up(control) || walspeed_wal_give_up(control, false))
			return warn_of_loss();
		printf("No ring needs to be drained and no damaged WAL has to be given up, so nothing was discarded.\n");
		return WALSPEED_EXIT_CLEAR;
	}
	if (finding != FOUND_PROBLEM && fenced)
	{
		pg_log_error("nothing has to be given up, so nothing was discarded");
		pg_log_error_hint("Run \"pg_walspeed drain\".");
		return WALSPEED_EXIT_NEEDS_DRAIN;
	}

	/*
	 * Give nothing up for a problem that can be mended, or that is about some
	 * other file than this directory's ring.
	 */
	if (finding == FOUND_PROBLEM &&
		(problem.kind == WALSPEED_RING_IO_ERROR || problem.kind == WALSPEED_RING_LOCKED ||
		 problem.kind == WALSPEED_RING_TOO_NEW ||
		 (options->ring_path != NULL && (ring.fd < 0 || problem.kind == WALSPEED_RING_FOREIGN))))
		return walspeed_report_problem(&problem);

	if (finding == FOUND_PROBLEM)
		printf("Discarding, because %s.\n", problem.cause);
	if (fenced && ring.fd >= 0 && extent.end.lsn > ring.header.drained.lsn)
	{
		if (!walspeed_ring_drain_prefix(&ring, extent, &problem))
			return walspeed_report_problem(&problem);
		printf("Saved the ring's WAL up to %X/%X.\n", LSN_FORMAT_ARGS(extent.end.lsn));
	}
	if (!set_aside_if_ours() || !walspeed_fence_remove(&problem))
		return walspeed_report_problem(&problem);
	if (fenced)
		(void) walspeed_wal_give_up(control, true);
	return warn_of_loss();
}
