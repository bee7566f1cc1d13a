/*-------------------------------------------------------------------------
 *
 * injection.c
 *	  Injection points that a test controls with files.
 *
 * Nothing here allocates memory, takes a lock, raises an error or changes errno,
 * so a point may stand anywhere.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "miscadmin.h"
#include "storage/pmsignal.h"
#include "walspeed/core/injection.h"

#ifdef USE_INJECTION_POINTS

#define NAP_US 200

char	   *walspeed_injection_directory;

/* Returns whether the point is attached. Its file is empty until it is first reached. */
bool
walspeed_injection_reach(const char *name)
{
	int			saved_errno = errno;
	char		path[MAXPGPATH];
	int			fd;

	if (walspeed_injection_directory == NULL || walspeed_injection_directory[0] == '\0')
		return false;
	snprintf(path, sizeof(path), "%s/%s", walspeed_injection_directory, name);
	fd = open(path, O_WRONLY | O_CLOEXEC);
	if (fd >= 0)
	{
		if (ftruncate(fd, 1) != 0)
			abort();
		close(fd);
	}
	errno = saved_errno;
	return fd >= 0;
}

/* A process that a failed test has left waiting must not outlive the server. */
void
walspeed_injection_nap(void)
{
	int			saved_errno = errno;

	if (IsUnderPostmaster && !PostmasterIsAlive())
		_exit(2);
	pg_usleep(NAP_US);
	errno = saved_errno;
}

#endif							/* USE_INJECTION_POINTS */
