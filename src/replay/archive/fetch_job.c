/*-------------------------------------------------------------------------
 *
 * fetch_job.c
 *	  One call of restore_command that runs beside the startup process.
 *
 * The startup process forks a supervisor, which runs the command in a process
 * group of their own, then checks and syncs the file. That way one job can be
 * ended with all that it has started, and each is ended however the startup
 * process dies. The postmaster does not know of supervisors, so they need no
 * worker slot, must not use the server's shared memory, and can be killed without harm.
 *
 * A process that runs as another user, or is stuck in the kernel, cannot be ended.
 * Nobody waits for it but its supervisor, which may therefore outlive the server.
 *
 * A job's directory is among PostgreSQL's temporary files. Backups, pg_rewind
 * and pg_checksums skip those, and any start, even stock's, removes them.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "catalog/pg_tablespace_d.h"
#include "common/archive.h"
#include "common/file_utils.h"
#include "libpq/pqsignal.h"
#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "postmaster/fork_process.h"
#include "postmaster/startup.h"
#include "storage/fd.h"
#include "storage/ipc.h"
#include "storage/pg_shmem.h"
#include "utils/memutils.h"
#include "utils/ps_status.h"
#include "utils/wait_event.h"
#include "walspeed/os/clock.h"
#include "walspeed/os/file.h"
#include "walspeed/replay/archive/fetch_check.h"
#include "walspeed/replay/archive/fetch_doubt.h"
#include "walspeed/replay/archive/fetch_job.h"
#include "walspeed/replay/archive/fetch_mark.h"

/* Some commands look at the last part of %p, so it is stock's. */
#define STAGED_NAME "RECOVERYXLOG"

/* From SIGTERM to SIGKILL. */
#define GRACE_NS NS_PER_S
#define POLL_US 1000

/* From SIGTERM until a supervisor gives up on a process, and until we give up on the supervisor. */
#define ABANDON_COMMAND_NS (GRACE_NS + NS_PER_S / 2)
#define ABANDON_SUPERVISOR_NS (2 * GRACE_NS)

/* Beyond its expected time, a fetch may be hanging only because it asked too early. */
#define PATIENCE_NS (5 * NS_PER_S)
#define PATIENCE_IN_PROMOTION_NS NS_PER_S

/*
 * A job starts as FETCH_UNDER_WAY, and its supervisor sets one of the other
 * outcomes, once. FETCH_KILLED is never stored: the startup process infers it
 * when the supervisor has gone without a word.
 */
typedef enum FetchOutcome
{
	FETCH_UNDER_WAY,
	FETCH_DONE,
	FETCH_COMMAND_FAILED,
	FETCH_NOT_WHOLE,
	FETCH_NOT_SYNCED,
	FETCH_KILLED,
} FetchOutcome;

/*
 * The supervisor writes this, in memory that it shares only with the startup
 * process. An exit status would not do, since a supervisor may have to stay.
 */
typedef struct FetchProgress
{
	volatile sig_atomic_t command_exited;
	volatile sig_atomic_t outcome;	/* set when the file is no longer touched */
} FetchProgress;

/*
 * The startup process's: supervisors that were released before they had
 * exited.
 */
static List *unreaped = NIL;

static void
staged_path(const WalspeedFetchJob *job, char *path)
{
	snprintf(path, MAXPGPATH, "%s/" STAGED_NAME, job->directory);
}

/* Returns whether the command succeeded. SIGTERM, which is blocked, ends the wait. */
static bool
run_command(char *command, FetchProgress *progress)
{
	char	   *argv[] = {"sh", "-c", command, NULL};
	posix_spawnattr_t attributes;
	sigset_t	awaited;
	pid_t		shell;
	int			status;

	if (posix_spawnattr_init(&attributes) != 0 ||
		posix_spawnattr_setsigmask(&attributes, &UnBlockSig) != 0 ||
		posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK) != 0 ||
		posix_spawn(&shell, "/bin/sh", NULL, &attributes, argv, environ) != 0)
		return false;

	sigemptyset(&awaited);
	sigaddset(&awaited, SIGCHLD);
	sigaddset(&awaited, SIGTERM);
	while (sigwaitinfo(&awaited, NULL) != SIGTERM)
		if (waitpid(shell, &status, WNOHANG) == shell)
		{
			progress->command_exited = true;
			return status == 0;
		}
	return false;
}

/* Our children, but for daemons, which stock would leave running too. */
static List *
list_children(void)
{
	char		path[MAXPGPATH];
	FILE	   *file;
	List	   *children = NIL;
	int			pid;

	snprintf(path, sizeof(path), "/proc/self/task/%d/children", (int) getpid());
	file = fopen(path, "r");
	if (file == NULL)
		return NIL;
	while (fscanf(file, "%d", &pid) == 1)
		if (getsid(pid) == getsid(0))
			children = lappend_int(children, pid);
	fclose(file);
	return children;
}

/*
 * Ends all that the command started, and waits until it has gone: a process that
 * is still dying may hold a lock that PostgreSQL's own call needs. Orphans become
 * our children, even those that left our group, as timeout(1) does. Returns false if
 * some cannot be ended.
 */
static bool
end_command(void)
{
	int64		start_ns = walspeed_now_ns();
	List	   *told = NIL;

	kill(0, SIGTERM);
	for (;; pg_usleep(POLL_US))
	{
		int64		waited_ns = walspeed_now_ns() - start_ns;
		bool		late = waited_ns > GRACE_NS;
		bool		within_reach = false;
		List	   *children;

		while (waitpid(-1, NULL, WNOHANG) > 0)
			continue;
		children = list_children();
		if (children == NIL && waitpid(0, NULL, WNOHANG) < 0)
			return true;

		/* Where the kernel lists no children, we can only go with our group. */
		if (children == NIL && late)
			kill(0, SIGKILL);
		foreach_int(child, children)
		{
			pid_t		target = getpgid(child) == child ? -child : child;

			within_reach |= kill(child, 0) == 0;
			if (late)
				kill(target, SIGKILL);
			else if (getpgid(child) != getpgrp() && !list_member_int(told, child))
			{
				kill(target, SIGTERM);
				told = lappend_int(told, child);
			}
		}
		if (children != NIL && (!within_reach || waited_ns > ABANDON_COMMAND_NS))
			return false;
		list_free(children);
	}
}

/*
 * Stays for what end_command() has left. As an orphan, its exit could be taken for a
 * crash by a postmaster that is PID 1.
 */
static void
outlive_command(void)
{
	List	   *children;

	while ((children = list_children()) != NIL)
	{
		list_free(children);
		waitpid(-1, NULL, 0);
	}
}

/*
 * Checks and syncs the file in the supervisor, so that the startup process
 * has only to rename it.
 */
static FetchOutcome
examine(const char *path, XLogSegNo segno, uint64 system_identifier)
{
	/* A symbolic link might not survive the move. */
	int			fd = open(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK);
	struct stat file;
	struct stat wal;

	if (fd < 0 || fstat(fd, &file) != 0 || file.st_size != wal_segment_size ||
		!walspeed_segment_is_whole(fd, segno, system_identifier))
		return FETCH_NOT_WHOLE;

	/*
	 * It will be copied to another file system, so a sync here would be
	 * wasted.
	 */
	if (stat(XLOGDIR, &wal) == 0 && wal.st_dev != file.st_dev)
		return FETCH_DONE;

	/*
	 * The startup process still syncs the file, but finds nothing to write.
	 * It would not hear of an error that we have seen, so that must discard
	 * the file.
	 */
	return pg_fsync(fd) == 0 ? FETCH_DONE : FETCH_NOT_SYNCED;
}

/* What outlives the server must not hold its locks, such as that of a ring. */
static void
close_inherited_files(void)
{
	DIR		   *dir = opendir("/proc/self/fd");
	struct dirent *entry;

	if (dir == NULL)
		return;
	while ((entry = readdir(dir)) != NULL)
	{
		int			fd = atoi(entry->d_name);

		if (fd > STDERR_FILENO && fd != dirfd(dir))
			close(fd);
	}
	closedir(dir);
}

/* The whole life of a supervisor. */
static void
supervise(pid_t parent, const WalspeedFetchJob *job, char *command, const char *path, const char *name)
{
	uint64		system_identifier = GetSystemIdentifier();
	sigset_t	all;
	bool		succeeded;
	bool		all_ended;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	on_exit_reset();
	PGSharedMemoryDetach();
	close_inherited_files();
	set_ps_display(psprintf("fetching %s", name));

	/*
	 * As a subreaper we can wait for the shell's children too. The parent may
	 * have died before we asked for the signal, so we look afterwards.
	 */
	if (setpgid(0, 0) != 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 ||
		prctl(PR_SET_PDEATHSIG, SIGTERM) != 0 || getppid() != parent)
		return;

	succeeded = run_command(command, job->progress);
	walspeed_fetch_mark_touch();
	all_ended = end_command();
	if (!all_ended)
		walspeed_fetch_mark_hold(job->progress->command_exited ? NULL : name);
	Assert(job->progress->outcome == FETCH_UNDER_WAY);
	job->progress->outcome = succeeded ? examine(path, job->segno, system_identifier) : FETCH_COMMAND_FAILED;

	if (!all_ended)
	{
		outlive_command();
		walspeed_fetch_mark_touch();

		/* The command may have made the directory again. */
		if (!succeeded && access(job->directory, F_OK) == 0)
			rmtree(job->directory, true);
	}
}

bool
walspeed_fetch_job_start(WalspeedFetchJob *job, const char *command,
						 TimeLineID tli, XLogSegNo segno, const char *restart_name)
{
	static unsigned int serial;
	pid_t		parent = getpid();
	char		name[MAXFNAMELEN];
	char		path[MAXPGPATH];
	char	   *filled;

	/*
	 * A new directory cannot hold a stale file, nor be written by an old
	 * command. In a container, the next start may well have our process id.
	 */
	TempTablespacePath(path, DEFAULTTABLESPACE_OID);
	snprintf(job->directory, sizeof(job->directory), "%s/" PG_TEMP_FILE_PREFIX "%d." INT64_FORMAT ".%u.restore",
			 path, (int) parent, MyStartTimestamp, serial++);
	if ((MakePGDirectory(path) != 0 && errno != EEXIST) || MakePGDirectory(job->directory) != 0)
	{
		ereport(LOG,
				errcode_for_file_access(),
				errmsg("walspeed: could not create directory \"%s\" to fetch WAL ahead: %m",
					   job->directory));
		return false;
	}

	XLogFileName(name, tli, segno, wal_segment_size);
	staged_path(job, path);
	filled = BuildRestoreCommand(command, path, name, restart_name);
	ereport(DEBUG3, errmsg_internal("executing restore command \"%s\" ahead", filled));

	job->segno = segno;
	job->canceled_ns = 0;
	job->progress = mmap(NULL, sizeof(FetchProgress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	job->supervisor = job->progress == MAP_FAILED ? -1 : fork_process();
	if (job->supervisor == 0)
	{
		supervise(parent, job, filled, path, name);
		_exit(0);
	}
	if (job->supervisor < 0)
	{
		ereport(LOG, errmsg("walspeed: could not fork a process to fetch WAL ahead: %m"));
		if (job->progress != MAP_FAILED)
			munmap(job->progress, sizeof(FetchProgress));
		rmdir(job->directory);
	}
	pfree(filled);
	return job->supervisor > 0;
}

/*
 * Returns whether the supervisor has exited, and then collects it. Never
 * waits.
 */
static bool
reap(pid_t supervisor)
{
	siginfo_t	info = {0};

	if (waitid(P_PID, supervisor, &info, WEXITED | WNOWAIT | WNOHANG) != 0)
		return true;
	if (info.si_pid == 0)
		return false;

	/*
	 * A killed supervisor leaves its group. Until it is reaped, the id is not
	 * reused.
	 */
	kill(-supervisor, SIGKILL);
	waitpid(supervisor, NULL, 0);
	return true;
}

/*
 * Looks at the supervisor before its outcome, or one that had just finished
 * could seem to have been killed.
 */
static FetchOutcome
poll_outcome(WalspeedFetchJob *job)
{
	if (job->supervisor > 0 && reap(job->supervisor))
		job->supervisor = 0;
	if (job->supervisor == 0 && job->progress->outcome == FETCH_UNDER_WAY)
		return FETCH_KILLED;
	return job->progress->outcome;
}

/*
 * For a pg_wal on another file system. Unlike copy_file(), this raises no
 * error.
 */
static bool
copy_segment(const char *from, const char *to)
{
	int			source = BasicOpenFile(from, O_RDONLY | O_CLOEXEC);
	int			target;
	off_t		done = 0;

	if (source < 0)
		return false;
	target = BasicOpenFile(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC);
	if (target < 0)
		return walspeed_close_after(source, false);

	while (done < wal_segment_size)
		if (sendfile(target, source, &done, wal_segment_size - done) <= 0)
			break;
	close(source);
	if (close(target) == 0 && done == wal_segment_size)
		return true;
	unlink(to);
	return false;
}

const char *
walspeed_fetch_job_deliver(WalspeedFetchJob *job, const char *path, int64 expected_ns)
{
	int64		due_ns = walspeed_now_ns() + expected_ns;
	FetchOutcome outcome;
	char		staged[MAXPGPATH];

	while ((outcome = poll_outcome(job)) == FETCH_UNDER_WAY)
	{
		if (walspeed_now_ns() - due_ns > (walspeed_promotion_is_wanted() ? PATIENCE_IN_PROMOTION_NS : PATIENCE_NS))
			return "the command took too long";

		/*
		 * To signals and to observers, this is PostgreSQL's wait for its own
		 * call.
		 */
		pgstat_report_wait_start(WAIT_EVENT_RESTORE_COMMAND);
		PreRestoreCommand();
		pg_usleep(POLL_US);
		PostRestoreCommand();
		pgstat_report_wait_end();
	}

	switch (outcome)
	{
		case FETCH_DONE:
			staged_path(job, staged);
			if (rename(staged, path) == 0 || (errno == EXDEV && copy_segment(staged, path)))
				return NULL;
			return "the file could not be moved to " XLOGDIR;
		case FETCH_COMMAND_FAILED:
			return "the command failed";
		case FETCH_NOT_WHOLE:
			return "the command did not deliver the whole segment as a regular file";
		case FETCH_NOT_SYNCED:
			return "the file could not be synced";
		default:
			return "its process was killed";
	}
}

bool
walspeed_fetch_job_succeeded(const WalspeedFetchJob *job)
{
	return job->progress->outcome == FETCH_DONE;
}

bool
walspeed_fetch_job_cancel(WalspeedFetchJob *job)
{
	job->canceled_ns = walspeed_now_ns();
	if (job->supervisor > 0)
	{
		kill(job->supervisor, SIGTERM);
		kill(job->supervisor, SIGCONT);
	}
	return !job->progress->command_exited;
}

void
walspeed_fetch_job_release(WalspeedFetchJob *job)
{
	while (poll_outcome(job) == FETCH_UNDER_WAY && walspeed_now_ns() - job->canceled_ns < ABANDON_SUPERVISOR_NS)
		pg_usleep(POLL_US);
	munmap(job->progress, sizeof(FetchProgress));
	if (access(job->directory, F_OK) == 0)
		rmtree(job->directory, true);

	foreach_int(supervisor, unreaped)
	{
		if (reap(supervisor))
			unreaped = foreach_delete_current(unreaped, supervisor);
	}
	if (job->supervisor > 0)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		unreaped = lappend_int(unreaped, job->supervisor);
		MemoryContextSwitchTo(caller);
	}
}
