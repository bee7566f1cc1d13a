/*-------------------------------------------------------------------------
 *
 * cpu.c
 *	  The processors that this process may use.
 *
 * A container usually sees all of its host's processors, and is held to fewer by
 * the quota of a control group. /proc/self/cgroup names our group in each
 * hierarchy, and /proc/self/mountinfo tells which part of one is mounted where.
 * Whatever cannot be read or understood sets no limit.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <limits.h>
#include <sched.h>
#include <unistd.h>

#include "walspeed/os/cpu.h"

static FILE *
open_in(const char *directory, const char *name)
{
	char		path[MAXPGPATH];

	snprintf(path, sizeof(path), "%s/%s", directory, name);
	return fopen(path, "re");
}

/* Reads up to two numbers, and leaves alone what is missing or is not one. */
static void
read_numbers(const char *directory, const char *name, int64 *first, int64 *second)
{
	FILE	   *file = open_in(directory, name);

	if (file == NULL)
		return;
	if (fscanf(file, "%" SCNd64, first) == 1 && second != NULL && fscanf(file, "%" SCNd64, second) != 1)
		*second = 0;
	fclose(file);
}

/* No limit is "max" in version 2, and -1 in version 1. */
static int
quota_of_group(const char *directory, bool version2)
{
	int64		quota_us = 0;
	int64		period_us = 0;

	if (version2)
		read_numbers(directory, "cpu.max", &quota_us, &period_us);
	else
	{
		read_numbers(directory, "cpu.cfs_quota_us", &quota_us, NULL);
		read_numbers(directory, "cpu.cfs_period_us", &period_us, NULL);
	}
	if (quota_us <= 0 || period_us <= 0)
		return INT_MAX;
	return Min((quota_us - 1) / period_us + 1, INT_MAX);
}

/* Is "cpu" in this list, which has commas between its items? */
static bool
lists_cpu(char *list)
{
	while (list != NULL)
		if (strcmp(strsep(&list, ","), "cpu") == 0)
			return true;
	return false;
}

/* Lines are "number:controllers:path". That of version 2 has no controllers. */
static bool
find_group(const char *root, bool version2, char *group)
{
	FILE	   *file = open_in(root, "proc/self/cgroup");
	char	   *line = NULL;
	size_t		capacity = 0;
	bool		found = false;

	if (file == NULL)
		return false;
	while (!found && getline(&line, &capacity, file) > 0)
	{
		char	   *rest = line;
		char	   *controllers;

		(void) strsep(&rest, ":");
		controllers = strsep(&rest, ":");
		if (rest != NULL && (version2 ? controllers[0] == '\0' : lists_cpu(controllers)))
			found = strlcpy(group, strsep(&rest, "\n"), MAXPGPATH) < MAXPGPATH;
	}
	free(line);
	fclose(file);
	return found;
}

/* mountinfo writes blanks and backslashes in octal. */
static char *
unescape(char *path)
{
	char	   *to = path;

	for (const char *from = path; *from != '\0'; from++)
	{
		if (from[0] == '\\' && strspn(from + 1, "01234567") >= 3)
		{
			*to++ = (from[1] - '0') * 64 + (from[2] - '0') * 8 + (from[3] - '0');
			from += 3;
		}
		else
			*to++ = *from;
	}
	*to = '\0';
	return path;
}

/* The group "top" is mounted at "mount_point". Goes from ours up to that one. */
static int
quota_in_mount(const char *root, const char *top, const char *mount_point, bool version2)
{
	char		group[MAXPGPATH];
	char	   *below = group + (strcmp(top, "/") == 0 ? 0 : strnlen(top, MAXPGPATH));
	int			quota = INT_MAX;

	/* A group outside our namespace is shown as being above its root. */
	if (!find_group(root, version2, group) || strncmp(group, top, below - group) != 0 ||
		(*below != '/' && *below != '\0') || strncmp(below, "/../", 4) == 0 || strcmp(below, "/..") == 0)
		return INT_MAX;

	for (char *end = strchr(below, '\0'); end != NULL; end = strrchr(below, '/'))
	{
		char		directory[MAXPGPATH];
		int			own;

		*end = '\0';
		snprintf(directory, sizeof(directory), "%s%s%s", root, mount_point, below);
		own = quota_of_group(directory, version2);
		quota = Min(quota, own);
	}
	return quota;
}

/* The line is "id parent device top mount_point ... - type source options". */
static int
quota_in_line(const char *root, char *line)
{
	char	   *tail = strstr(line, " - ");
	char	   *fields[5];
	const char *type;
	bool		version2;

	if (tail == NULL)
		return INT_MAX;
	*tail = '\0';
	tail += strlen(" - ");
	for (int i = 0; i < lengthof(fields); i++)
		if ((fields[i] = strsep(&line, " ")) == NULL)
			return INT_MAX;

	type = strsep(&tail, " ");
	(void) strsep(&tail, " ");
	version2 = strcmp(type, "cgroup2") == 0;
	if (!version2 && (strcmp(type, "cgroup") != 0 || !lists_cpu(strsep(&tail, "\n"))))
		return INT_MAX;
	return quota_in_mount(root, unescape(fields[3]), unescape(fields[4]), version2);
}

int
walspeed_cpu_quota(const char *root)
{
	FILE	   *file = open_in(root, "proc/self/mountinfo");
	char	   *line = NULL;
	size_t		capacity = 0;
	int			quota = INT_MAX;

	if (file == NULL)
		return INT_MAX;
	while (getline(&line, &capacity, file) > 0)
	{
		int			own = quota_in_line(root, line);

		quota = Min(quota, own);
	}
	free(line);
	fclose(file);
	return quota;
}

int
walspeed_cpu_count(void)
{
	int			quota = walspeed_cpu_quota("");
	cpu_set_t	allowed;
	long		count;

	/* It fails on a machine with more processors than the set can hold. */
	if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0)
		count = CPU_COUNT(&allowed);
	else
		count = sysconf(_SC_NPROCESSORS_ONLN);
	return Max(1, Min(count, quota));
}
