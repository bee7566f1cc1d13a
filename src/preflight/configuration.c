/*-------------------------------------------------------------------------
 *
 * configuration.c
 *	  Finds bad settings, and those that turn tuning off.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "access/xlog.h"
#include "utils/guc.h"
#include "walspeed/commit/engine.h"
#include "walspeed/commit/ring/attach.h"
#include "walspeed/commit/ring/ring.h"
#include "walspeed/core/settings.h"
#include "walspeed/os/pmem.h"
#include "walspeed/preflight/answers.h"
#include "walspeed/preflight/checks.h"
#include "walspeed/seams.h"

/*
 * PostgreSQL calls this when it has read the configuration files, and applied
 * all but some bad values. It has logged those without their places, so we have
 * it judge each one again.
 */
void
walspeed_preflight_bad_values(const ConfigVariable *items)
{
	(void) walspeed_take_logged();
	for (const ConfigVariable *item = items; item != NULL; item = item->next)
	{
		if (item->errmsg == NULL)
			continue;
		(void) set_config_option(item->name, item->value, PGC_POSTMASTER, PGC_S_FILE,
								 GUC_ACTION_SET, false, LOG, false);
		walspeed_found_logged("setting", psprintf("%s, at line %d of \"%s\"",
												  item->name, item->sourceline, item->filename));
	}
}

void
walspeed_preflight_tuning(void)
{
	for (int i = 0; i < WALSPEED_NUM_TUNABLES; i++)
	{
		const char *name = walspeed_tunable_name(i);

		if (!walspeed_may_tune(i))
			walspeed_found(WALSPEED_ANSWER_NOTE, "tuning", walspeed_place_of(name),
						   psprintf("\"%s\" is set, so walspeed will obey it instead of tuning it", name),
						   "Remove the setting, unless you want that.");
	}
}

static void
examine_ring_directory(const void *unused)
{
	char		directory[MAXPGPATH];
	int			fd;

	(void) walspeed_ring_examine_directory(directory);
	if (access(directory, W_OK) != 0 || (fd = open(directory, O_RDONLY | O_CLOEXEC)) < 0)
		ereport(ERROR,
				errmsg("could not write to directory \"%s\": %m", directory),
				errhint("Mount its volume, or create the ring's directory and give it to the server's user."));
	if (walspeed_pmem_is_tmpfs(fd) && !walspeed_pmem_emulation)
		ereport(ERROR,
				errmsg("\"%s\" is on tmpfs, where a ring would not survive a reboot", directory),
				errhint("Choose a directory on persistent memory or a disk."));
	close(fd);
}

/* A start examines the storage by writing to it. This is what can be told without. */
void
walspeed_preflight_storage(void)
{
	ErrorData  *error;

	if (walspeed_engine == &walspeed_ring_engine && (error = walspeed_try(examine_ring_directory, NULL)) != NULL)
		walspeed_found_error(WALSPEED_ANSWER_BLOCKER, "setting",
							 walspeed_place_of("walspeed.ring_directory"), error, NULL);
	if (wal_sync_method == WAL_SYNC_METHOD_OPEN_DIRECT)
		walspeed_found(WALSPEED_ANSWER_NOTE, "unchecked", walspeed_place_of("wal_sync_method"),
					   "only a start can tell whether \"open_direct\" is safe here, and it fails if not",
					   "Run \"pg_walspeed probe\" on the directory of the WAL, or remove the setting.");
}
