/*
 * Preloaded into a server, this lists its syncs in $SPY/syncs, and shows it $SPY/meminfo
 * in place of the machine's. Each fsync takes at least a millisecond, and none is real.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *
in_spy(const char *name)
{
	static char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", getenv("SPY"), name);
	return path;
}

static int
note(const char *call, int fd)
{
	char		link[64];
	char		path[PATH_MAX] = "";
	int			list = open(in_spy("syncs"), O_WRONLY | O_APPEND | O_CREAT, 0644);

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	if (readlink(link, path, sizeof(path) - 1) > 0)
		dprintf(list, "%s %s\n", call, path);
	return close(list);
}

int
fsync(int fd)
{
	usleep(1000);
	return note("fsync", fd);
}

int
syncfs(int fd)
{
	return note("syncfs", fd);
}

FILE *
fopen64(const char *path, const char *mode)
{
	FILE	   *(*real) (const char *, const char *) = dlsym(RTLD_NEXT, "fopen64");

	return real(strcmp(path, "/proc/meminfo") == 0 ? in_spy("meminfo") : path, mode);
}
