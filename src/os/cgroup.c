/*-------------------------------------------------------------------------
 *
 * cgroup.c
 *	  The limits of this process's control groups.
 *
 * A container usually sees all of its host's processors and memory, and is held
 * to less by a control group. /proc/self/cgroup names our group in each
 * hierarchy, and /proc/self/mountinfo tells which part of one is mounted where.
 * Whatever cannot be read or understood sets no limit.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "walspeed/os/cgroup.h"

typedef struct Search
{
	const char *root;
	const char *controller;
	WalspeedGroupLimit limit_of;
} Search;

static FILE *
open_in(const char *directory, const char *name)
{
	char		path[MAXPGPATH];

	snprintf(path, sizeof(path), "%s/%s", directory, name);
	return fopen(path, "re");
}

void
walspeed_cgroup_read(const char *directory, const char *name, int64 *first, int64 *second)
{
	FILE	   *file = open_in(directory, name);

	if (file == NULL)
		return;
	if (fscanf(file, "%" SCNd64, first) == 1 && second != NULL && fscanf(file, "%" SCNd64, second) != 1)
		*second = 0;
	fclose(file);
}

/* Is the controller in this list, which has commas between its items? */
static bool
lists(char *list, const char *controller)
{
	while (list != NULL)
		if (strcmp(strsep(&list, ","), controller) == 0)
			return true;
	return false;
}

/* Lines are "number:controllers:path". That of version 2 has no controllers. */
static bool
find_group(const Search *search, bool version2, char *group)
{
	FILE	   *file = open_in(search->root, "proc/self/cgroup");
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
		if (rest != NULL && (version2 ? controllers[0] == '\0' : lists(controllers, search->controller)))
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
static int64
limit_in_mount(const Search *search, const char *top, const char *mount_point, bool version2)
{
	char		group[MAXPGPATH];
	char	   *below = group + (strcmp(top, "/") == 0 ? 0 : strnlen(top, MAXPGPATH));
	int64		limit = WALSPEED_NO_LIMIT;

	/* A group outside our namespace is shown as being above its root. */
	if (!find_group(search, version2, group) || strncmp(group, top, below - group) != 0 ||
		(*below != '/' && *below != '\0') || strncmp(below, "/../", 4) == 0 || strcmp(below, "/..") == 0)
		return WALSPEED_NO_LIMIT;

	for (char *end = strchr(below, '\0'); end != NULL; end = strrchr(below, '/'))
	{
		char		directory[MAXPGPATH];
		int64		own;

		*end = '\0';
		snprintf(directory, sizeof(directory), "%s%s%s", search->root, mount_point, below);
		own = search->limit_of(directory, version2);
		limit = Min(limit, own);
	}
	return limit;
}

/* The line is "id parent device top mount_point ... - type source options". */
static int64
limit_in_line(const Search *search, char *line)
{
	char	   *tail = strstr(line, " - ");
	char	   *fields[5];
	const char *type;
	bool		version2;

	if (tail == NULL)
		return WALSPEED_NO_LIMIT;
	*tail = '\0';
	tail += strlen(" - ");
	for (int i = 0; i < lengthof(fields); i++)
		if ((fields[i] = strsep(&line, " ")) == NULL)
			return WALSPEED_NO_LIMIT;

	type = strsep(&tail, " ");
	(void) strsep(&tail, " ");
	version2 = strcmp(type, "cgroup2") == 0;
	if (!version2 && (strcmp(type, "cgroup") != 0 || !lists(strsep(&tail, "\n"), search->controller)))
		return WALSPEED_NO_LIMIT;
	return limit_in_mount(search, unescape(fields[3]), unescape(fields[4]), version2);
}

int64
walspeed_cgroup_limit(const char *root, const char *controller, WalspeedGroupLimit limit_of)
{
	Search		search = {root, controller, limit_of};
	FILE	   *file = open_in(root, "proc/self/mountinfo");
	char	   *line = NULL;
	size_t		capacity = 0;
	int64		limit = WALSPEED_NO_LIMIT;

	if (file == NULL)
		return WALSPEED_NO_LIMIT;
	while (getline(&line, &capacity, file) > 0)
	{
		int64		own = limit_in_line(&search, line);

		limit = Min(limit, own);
	}
	free(line);
	fclose(file);
	return limit;
}
