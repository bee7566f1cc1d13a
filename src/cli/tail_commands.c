/*-------------------------------------------------------------------------
 *
 * tail_commands.c
 *	  What the commands of pg_walspeed do about a standby's tail.
 *
 * Only a server can settle a tail, so these can just show it or give it up.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "common/logging.h"
#include "walspeed/cli/report_problem.h"
#include "walspeed/cli/tail_commands.h"
#include "walspeed/commit/tail/tail_file.h"

#define HELD_NEXT_STEP \
	"Start walspeed, and let the standby reconnect or promote it. If another server has every commit, \"pg_walspeed drain --drop-tail\" gives the tail up."
#define ADOPTED_NEXT_STEP \
	"Start walspeed and promote this server. If another has been promoted instead, rebuild this one from a base backup."

static WalspeedTail tail;
static WalspeedRingProblem problem;

static void
remove_tail(void)
{
	if (!walspeed_tail_file_remove(&problem))
		exit(walspeed_report_problem(&problem));
}

static bool
is_damaged(void)
{
	return problem.kind == WALSPEED_RING_TAIL_DAMAGED || problem.kind == WALSPEED_RING_ADOPTED_DAMAGED;
}

/* A tail that another server's timeline has superseded may still be the only copy of some commits. */
static bool
is_obsolete(const ControlFileData *control)
{
	return tail.adopted && walspeed_tail_is_superseded(&tail, control);
}

WalspeedExit
walspeed_tail_status(const ControlFileData *control)
{
	if (!walspeed_tail_file_exists())
		return WALSPEED_EXIT_CLEAR;
	if (!walspeed_tail_file_read(&tail, control, &problem))
	{
		if (problem.kind == WALSPEED_RING_IO_ERROR)
			return walspeed_report_problem(&problem);
		printf("state: unusable\ncause: %s\n%s\n", problem.cause, walspeed_ring_next_step(&problem));
		return WALSPEED_EXIT_UNUSABLE;
	}
	if (is_obsolete(control))
		printf("state: needs drain\nThis server has moved past its tail. Draining only lifts the fence.\n");
	else
		printf("state: holds a tail\ntail: %X/%X to %X/%X on timeline %u\n%s\n%s\n",
			   LSN_FORMAT_ARGS(tail.start), LSN_FORMAT_ARGS(tail.end), tail.tli,
			   tail.adopted ? "A promotion adopted this unconfirmed WAL, and was interrupted." :
			   "This unconfirmed WAL may hold acknowledged commits.",
			   tail.adopted ? ADOPTED_NEXT_STEP : HELD_NEXT_STEP);
	return WALSPEED_EXIT_NEEDS_DRAIN;
}

WalspeedExit
walspeed_tail_drain(const ControlFileData *control, bool drop)
{
	if (!walspeed_tail_file_exists())
		return WALSPEED_EXIT_CLEAR;
	if (!walspeed_tail_file_read(&tail, control, &problem))
	{
		if (!drop || problem.kind != WALSPEED_RING_TAIL_DAMAGED)
			return walspeed_report_problem(&problem);
		remove_tail();
		printf("Dropped the tail, because %s.\n", problem.cause);
		return WALSPEED_EXIT_CLEAR;
	}

	if (is_obsolete(control))
	{
		remove_tail();
		printf("Lifted the fence of a tail that this server has moved past.\n");
		return WALSPEED_EXIT_CLEAR;
	}
	if (tail.adopted)
	{
		pg_log_error("an interrupted promotion has adopted the tail from %X/%X to %X/%X, so it cannot be dropped",
					 LSN_FORMAT_ARGS(tail.start), LSN_FORMAT_ARGS(tail.end));
		pg_log_error_hint(ADOPTED_NEXT_STEP);
		return WALSPEED_EXIT_NEEDS_DRAIN;
	}
	if (!drop)
	{
		pg_log_error("the tail of unconfirmed WAL from %X/%X to %X/%X may hold acknowledged commits, and stock PostgreSQL cannot keep it",
					 LSN_FORMAT_ARGS(tail.start), LSN_FORMAT_ARGS(tail.end));
		pg_log_error_hint(HELD_NEXT_STEP);
		return WALSPEED_EXIT_NEEDS_DRAIN;
	}
	remove_tail();
	printf("Dropped the tail from %X/%X to %X/%X.\n", LSN_FORMAT_ARGS(tail.start), LSN_FORMAT_ARGS(tail.end));
	pg_log_warning("this standby may lack acknowledged commits until it has caught up, so do not promote it before then");
	return WALSPEED_EXIT_CLEAR;
}

bool
walspeed_tail_give_up(const ControlFileData *control)
{
	if (!walspeed_tail_file_exists() || walspeed_tail_file_read(&tail, control, &problem) || !is_damaged())
		return false;
	printf("Discarding, because %s.\n", problem.cause);
	remove_tail();
	return true;
}
