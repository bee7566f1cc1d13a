/*-------------------------------------------------------------------------
 *
 * probe.c
 *	  The command that measures storage and advises on it.
 *
 * A child process does all that touches the storage. A write cannot be cut short,
 * so only another process can keep the time limit. And if either of the two is
 * killed, the other removes the scratch file.
 *
 *   scratch.c          the one file that is written
 *   storage.c          what the kernel says of the storage
 *   measure.c          timing durable writes
 *   estimate_policy.c  the figures that those samples give, and their bounds
 *   advice_policy.c    what follows from the figures
 *   text.c, json.c     the report
 *
 * docs/pg_walspeed.md explains the report.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/logging.h"
#include "walspeed/cli/probe/measure.h"
#include "walspeed/cli/probe/probe.h"
#include "walspeed/cli/probe/report.h"
#include "walspeed/cli/probe/scratch.h"
#include "walspeed/cli/probe/storage.h"
#include "walspeed/os/clock.h"

/* The child begins no further write after this long. */
#define MEASURE_NS (10 * NS_PER_S)

/* If it is still waiting for the storage after this long, we tell it to stop. */
#define LIMIT_NS (13 * NS_PER_S)

/* We then give it this long to remove its file, before we report without it. */
#define GRACE_NS (1 * NS_PER_S)

/*
 * The child fills this in, in memory that it shares with the parent. It may point
 * only to constants, which have the same address in both processes.
 */
typedef struct Job
{
	WalspeedFindings findings;
	WalspeedScratch scratch;
	bool		described;		/* the storage and the device are known */
	bool		finished;
	const char *failed_action;
	int			error;
} Job;

static void
fail(Job *job, const char *action)
{
	job->error = errno;
	job->failed_action = action;
}

/* This is the child's whole work. It cannot print, so it leaves any failure in the job. */
static void
examine(Job *job, const char *directory, int64 deadline_ns)
{
	int			fd;

	if (chdir(directory) != 0)
		fail(job, "open");
	else if ((fd = walspeed_scratch_create(&job->scratch)) < 0)
		fail(job, "create a file in");
	else
	{
		job->findings.device = walspeed_device_inspect(fd);
		job->findings.storage = walspeed_storage_describe(fd);
		job->described = true;
		if (!walspeed_measure(&job->findings, fd, job->scratch.path, deadline_ns))
			fail(job, "write to a file in");
		walspeed_scratch_remove(&job->scratch);
	}
	job->finished = true;
}

/*
 * The child leaves the process group, so that one signal cannot kill both, and
 * lets go of the standard streams, so that no reader waits for it.
 */
static void
detach_child(pid_t parent)
{
	int			null = open(DEVNULL, O_RDWR);
	sigset_t	none;

	setsid();
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO && null >= 0; fd++)
		dup2(null, fd);
	pqsignal(SIGTERM, SIG_DFL);
	pqsignal(SIGXFSZ, SIG_IGN);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	prctl(PR_SET_PDEATHSIG, SIGTERM);
	if (getppid() != parent)
		_exit(EXIT_FAILURE);
}

/*
 * Blocks the signals that wait_for_child() waits for. A signal that is ignored, as
 * under nohup, is left out, or it would end the probe after all.
 */
static void
block_signals(sigset_t *awaited, sigset_t *before)
{
	static const int endings[] = {SIGHUP, SIGINT, SIGTERM};

	pqsignal(SIGCHLD, SIG_DFL);
	sigemptyset(awaited);
	sigaddset(awaited, SIGCHLD);
	for (int i = 0; i < lengthof(endings); i++)
	{
		struct sigaction action;

		if (sigaction(endings[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
			sigaddset(awaited, endings[i]);
	}
	sigprocmask(SIG_BLOCK, awaited, before);
}

/*
 * Returns SIGCHLD once the child has ended, any other awaited signal that comes
 * first, or 0 at the deadline.
 */
static int
wait_for_child(pid_t child, const sigset_t *awaited, int64 deadline_ns, int *status)
{
	while (waitpid(child, status, WNOHANG) == 0)
	{
		int64		left_ns = deadline_ns - walspeed_now_ns();
		struct timespec left = {left_ns / NS_PER_S, left_ns % NS_PER_S};
		int			signo;

		if (left_ns <= 0)
			return 0;
		if ((signo = sigtimedwait(awaited, NULL, &left)) > 0 && signo != SIGCHLD)
			return signo;
	}
	return SIGCHLD;
}

/* Removes the scratch file if the child was killed before it could. */
static void
remove_scratch(const Job *job, const char *directory)
{
	char	   *path = psprintf("%s/%s", directory, job->scratch.path);

	if (job->scratch.named && unlink(path) != 0 && errno != ENOENT)
		pg_log_warning("could not remove file %s: %m", walspeed_quote(path));
	pfree(path);
}

/*
 * Runs the child, and returns when it has finished or its time is up. If a signal
 * asks us to end, we stop the child first, and then die of that signal.
 */
static void
supervise(Job *job, const char *directory)
{
	int64		start_ns = walspeed_now_ns();
	pid_t		parent = getpid();
	pid_t		child;
	sigset_t	awaited;
	sigset_t	before;
	int			status = 0;
	int			event;

	block_signals(&awaited, &before);
	if ((child = fork()) < 0)
		pg_fatal("could not start a process to measure the storage: %m");
	if (child == 0)
	{
		detach_child(parent);
		examine(job, directory, start_ns + MEASURE_NS);
		_exit(EXIT_SUCCESS);
	}

	event = wait_for_child(child, &awaited, start_ns + LIMIT_NS, &status);
	if (event == SIGCHLD)
		remove_scratch(job, directory);
	else
	{
		kill(child, SIGTERM);
		(void) wait_for_child(child, &awaited, walspeed_now_ns() + GRACE_NS, &status);
	}
	sigprocmask(SIG_SETMASK, &before, NULL);

	if (event == SIGCHLD && !job->finished)
		pg_fatal("could not measure directory %s: %s", walspeed_quote(directory), wait_result_to_str(status));
	if (event != SIGCHLD && event != 0)
		raise(event);
}

static const char *
hint_for(int error)
{
	switch (error)
	{
		case ENOENT:
		case ENOTDIR:
		case ELOOP:
		case ENAMETOOLONG:
			return "Name an existing directory on the storage that is to hold WAL.";
		case EACCES:
		case EPERM:
			return "Run the probe as a user who may write there, such as the one who runs the server.";
		case EROFS:
			return "Mount the file system for writing, or name another directory.";
		case ENOSPC:
		case EDQUOT:
			return "Free some space there. The probe needs less than 1 MB.";
		case EFBIG:
		case EAGAIN:
		case EMFILE:
			return "Check the limits that \"ulimit -a\" shows.";
		default:
			return "Check the health of that storage, and the kernel's log.";
	}
}

void
walspeed_probe(const char *directory, bool json)
{
	Job		   *shared = mmap(NULL, sizeof(Job), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	Job			job;

	if (shared == MAP_FAILED)
		pg_fatal("could not allocate shared memory: %m");
	walspeed_measure_plan(&shared->findings);
	supervise(shared, directory);
	job = *shared;				/* a child that is stuck may yet wake */

	if (job.failed_action != NULL || !job.described)
	{
		if (job.failed_action != NULL)
			pg_log_error("could not %s directory %s: %s", job.failed_action, walspeed_quote(directory), strerror(job.error));
		else
			pg_log_error("the storage under directory %s did not answer in %d seconds",
						 walspeed_quote(directory), (int) (LIMIT_NS / NS_PER_S));
		pg_log_error_hint("%s", hint_for(job.error));
		exit(EXIT_FAILURE);
	}

	job.findings.incomplete |= !job.finished;
	if (json)
		walspeed_report_json(directory, &job.findings);
	else
		walspeed_report_text(directory, &job.findings);
	if (fflush(stdout) != 0 || ferror(stdout))
		pg_fatal("could not write the report: %m");
}
