/*-------------------------------------------------------------------------
 *
 * huge_pages.c
 *	  Finds whether there will be enough huge pages once the running server has stopped.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <sys/stat.h>
#include <unistd.h>

#include "storage/fd.h"
#include "storage/pg_shmem.h"
#include "utils/guc.h"
#include "walspeed/preflight/answers.h"
#include "walspeed/preflight/checks.h"
#include "walspeed/preflight/facts.h"

/* The number that a file begins with, or 0. */
static long
read_number(const char *path)
{
	FILE	   *file = AllocateFile(path, "r");
	long		number;

	if (file == NULL)
		return 0;
	if (fscanf(file, "%ld", &number) != 1)
		number = 0;
	FreeFile(file);
	return number;
}

static long
read_pool(const char *pool, const char *name)
{
	return read_number(psprintf("%s/%s_hugepages", pool, name));
}

/* The pages that the running postmaster has mapped, or -1 if we cannot see it. */
static long
pages_mapped(long page_kb)
{
	long		pid = read_number("postmaster.pid");
	struct stat ours;
	struct stat theirs;
	FILE	   *file;
	char		line[MAXPGPATH];
	long		size_kb = 0;
	long		pages = 0;

	/* The file may be stale, or come from another container. */
	if (stat(".", &ours) != 0 || stat(psprintf("/proc/%ld/cwd", pid), &theirs) != 0 ||
		ours.st_dev != theirs.st_dev || ours.st_ino != theirs.st_ino || pid == getpid() ||
		(file = AllocateFile(psprintf("/proc/%ld/smaps", pid), "r")) == NULL)
		return -1;

	/* A whole mapping is reserved, however little of it has been touched. */
	while (fgets(line, sizeof(line), file) != NULL)
	{
		long		kb;

		if (sscanf(line, "Size: %ld", &kb) == 1)
			size_kb = kb;
		else if (sscanf(line, "KernelPageSize: %ld", &kb) == 1 && kb == page_kb)
			pages += size_kb / page_kb;
	}
	FreeFile(file);
	return pages;
}

static long
page_size_kb(void)
{
	Size		size;

	GetHugePageSize(&size, NULL);
	return size / 1024;
}

/* The huge pages that the running server will free when it stops. */
long
walspeed_preflight_huge_pages_held(void)
{
	const WalspeedMessage *server = walspeed_fact(WALSPEED_FACT_SERVER);
	long		mapped = pages_mapped(page_size_kb());

	if (mapped >= 0)
		return mapped;
	return server ? atol(server->field[2]) : 0;
}

/* Call this after InitializeShmemGUCs(). */
void
walspeed_preflight_huge_pages(long held)
{
	long		needed = atol(GetConfigOption("shared_memory_size_in_huge_pages", false, false));
	bool		required = huge_pages == HUGE_PAGES_ON;
	long		page_kb = page_size_kb();
	const char *pool = psprintf("/sys/kernel/mm/hugepages/hugepages-%ldkB", page_kb);
	long		available;

	if (huge_pages == HUGE_PAGES_OFF)
		return;

	/*
	 * Reserved pages count as free, and the kernel may add surplus ones up to
	 * a limit.
	 */
	available = read_pool(pool, "free") - read_pool(pool, "resv") + held +
		Max(0, read_pool(pool, "nr_overcommit") - read_pool(pool, "surplus"));

	/*
	 * Under "try", a shortage is news only to a server that has huge pages
	 * now.
	 */
	if (available >= needed || (!required && held == 0))
		return;
	walspeed_found(required ? WALSPEED_ANSWER_BLOCKER : WALSPEED_ANSWER_NOTE,
				   "huge_pages", walspeed_place_of("huge_pages"),
				   psprintf("walspeed needs %ld huge pages of %ld kB and will find %ld, counting %ld that the running server will free, so it will %s",
							needed, page_kb, available, held, required ? "not start" : "use ordinary pages"),
				   psprintf("Reserve %ld more by adding to the number in \"%s/nr_hugepages\", and keep that across reboots. Or lower \"shared_buffers\".",
							needed - available, pool));
}
