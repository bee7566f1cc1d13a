/*
 * Preloaded into a server, this lists its syncs in $SPY/syncs, and shows it $SPY/meminfo
 * in place of the machine's. Each fsync takes at least a millisecond, and none is real.
 * $SPY/fail_syncfs makes one syncfs fail, and $SPY/fail_opendir makes ./base/4 unreadable.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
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
	if (unlink(in_spy("fail_syncfs")) != 0)
		return note("syncfs", fd);
	errno = EIO;
	return -1;
}

DIR *
opendir(const char *path)
{
	DIR		   *(*real) (const char *) = dlsym(RTLD_NEXT, "opendir");

	if (strcmp(path, "./base/4") != 0 || access(in_spy("fail_opendir"), F_OK) != 0)
		return real(path);
	errno = EIO;
	return NULL;
}

FILE *
fopen64(const char *path, const char *mode)
{
	FILE	   *(*real) (const char *, const char *) = dlsym(RTLD_NEXT, "fopen64");

	return real(strcmp(path, "/proc/meminfo") == 0 ? in_spy("meminfo") : path, mode);
}
