/*-------------------------------------------------------------------------
 *
 * read_only.c
 *	  Takes from a process the right to change files.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <linux/landlock.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "walspeed/os/read_only.h"

void
walspeed_forbid_writes(void)
{
	/* A set with no rules denies every kind of access that it handles. */
	struct landlock_ruleset_attr denied = {
		.handled_access_fs = LANDLOCK_ACCESS_FS_WRITE_FILE |
		LANDLOCK_ACCESS_FS_REMOVE_DIR | LANDLOCK_ACCESS_FS_REMOVE_FILE |
		LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_REG |
		LANDLOCK_ACCESS_FS_MAKE_SOCK | LANDLOCK_ACCESS_FS_MAKE_FIFO |
		LANDLOCK_ACCESS_FS_MAKE_SYM,
	};
	int			rules = syscall(SYS_landlock_create_ruleset, &denied, sizeof(denied), 0);

	if (rules < 0)
		return;
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0)
		(void) syscall(SYS_landlock_restrict_self, rules, 0);
	close(rules);
}
