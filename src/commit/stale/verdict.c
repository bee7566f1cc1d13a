/*-------------------------------------------------------------------------
 *
 * verdict.c
 *	  What has been decided about damaged WAL, kept from one start to the next.
 *
 * The file is one line of text. It names the checkpoint from which recovery
 * starts, and counts only while pg_control names the same one. So whoever
 * finishes that recovery, stock included, makes the verdict void, and consent to
 * one loss never covers a later one.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/file_perm.h"
#include "walspeed/commit/stale/salvage.h"
#include "walspeed/commit/stale/verdict.h"
#include "walspeed/os/file.h"

#define VERDICT_FILE WALSPEED_SALVAGE_DIR "/verdict"
#define GIVEN_UP "given-up"

WalspeedVerdict
walspeed_verdict_read(XLogRecPtr checkpoint)
{
	WalspeedVerdict verdict = {0};
	FILE	   *file = fopen(VERDICT_FILE, "re");
	uint64		about;
	uint64		durable;
	char		word[16];

	if (file == NULL)
		return verdict;
	if (fscanf(file, "checkpoint %" SCNx64 " %15s %" SCNx64, &about, word, &durable) == 3 && about == checkpoint)
	{
		verdict.given_up = strcmp(word, GIVEN_UP) == 0;
		verdict.durable = durable;
	}
	fclose(file);
	return verdict;
}

bool
walspeed_verdict_write(XLogRecPtr checkpoint, WalspeedVerdict verdict)
{
	char		line[80];
	int			size = snprintf(line, sizeof(line), "checkpoint %016" PRIX64 " %-8s %016" PRIX64 "\n",
								checkpoint, verdict.given_up ? GIVEN_UP : "damaged", verdict.durable);
	int			fd;

	/*
	 * Every line has one length, so a new one replaces the old within a
	 * sector.
	 */
	return walspeed_salvage_make_home() &&
		(fd = open(VERDICT_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, pg_file_create_mode)) >= 0 &&
		walspeed_close_after(fd, walspeed_write_all(fd, line, size, 0, true)) &&
		walspeed_sync_path(WALSPEED_SALVAGE_DIR);
}

void
walspeed_verdict_forget(void)
{
	(void) unlink(VERDICT_FILE);
}
