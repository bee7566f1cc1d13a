/* Preloaded, this gives a server other versions of glibc and ICU, and other rules for two zones. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unicode/ucol.h>

const char *
gnu_get_libc_version(void)
{
	return "1.99";
}

void
ucol_getVersion(const UCollator *collator, UVersionInfo version)
{
	memcpy(version, (UVersionInfo) {9, 9, 0, 0}, sizeof(UVersionInfo));
}

int
open64(const char *path, int flags,...)
{
	int			(*real) (const char *, int,...) = dlsym(RTLD_NEXT, "open64");
	const char *name = strrchr(path, '/');
	char		other[4096];
	va_list		rest;
	int			mode;

	va_start(rest, flags);
	mode = va_arg(rest, int);
	va_end(rest);
	if (name && (strcmp(name, "/Winnipeg") == 0 || strcmp(name, "/Havana") == 0))
	{
		snprintf(other, sizeof(other), "%.*s/Regina", (int) (name - path), path);
		path = other;
	}
	return real(path, flags, mode);
}
