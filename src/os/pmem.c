/*-------------------------------------------------------------------------
 *
 * pmem.c
 *	  Mapping persistent memory, and making stores to it durable.
 *
 * A store to persistent memory first lies in a processor's cache, which a power
 * cut loses. It is durable once its cache line has been flushed, and a store fence
 * has waited for that. With MAP_SYNC, the kernel makes the file's metadata durable
 * before it lets a page be written, so no fsync is needed.
 *
 * libpmem picks the instructions, and leaves flushes out on eADR platforms. It
 * is loaded at run time, because it reads the environment as it loads and could
 * be told there not to flush. Nor is it asked what is persistent: the kernel is.
 *
 *-------------------------------------------------------------------------
 */
#include "c.h"

#include <dlfcn.h>
#include <libpmem.h>
#include <linux/magic.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "walspeed/os/pmem.h"
#include "walspeed/os/pmem_sim.h"

#define LIBRARY "libpmem.so.1"

static struct
{
	typeof(pmem_flush) * flush;
	typeof(pmem_drain) * drain;
	typeof(pmem_memcpy) * copy;
	typeof(pmem_has_auto_flush) * has_auto_flush;
}			libpmem;

static char ignored[128];

/* This process's mappings. The handler of SIGBUS walks the list. */
static WalspeedMapping *volatile mappings;

bool
walspeed_pmem_is_dax(int fd)
{
	void	   *probe = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED_VALIDATE | MAP_SYNC, fd, 0);

	if (probe == MAP_FAILED)
		return false;
	munmap(probe, 1);
	return true;
}

bool
walspeed_pmem_is_tmpfs(int fd)
{
	struct statfs fs;

	return fstatfs(fd, &fs) == 0 && (fs.f_type == TMPFS_MAGIC || fs.f_type == RAMFS_MAGIC);
}

static void
ignore_variable(const char *name)
{
	if (getenv(name) == NULL)
		return;
	if (ignored[0] != '\0')
		strlcat(ignored, ", ", sizeof(ignored));
	strlcat(ignored, name, sizeof(ignored));
	unsetenv(name);
}

const char *
walspeed_pmem_load(void)
{
	void	   *library;

	if (getenv("PMEM_NO_FLUSH") != NULL && dlopen(LIBRARY, RTLD_NOW | RTLD_NOLOAD) != NULL)
		return "it has already been loaded with PMEM_NO_FLUSH set";
	ignore_variable("PMEM_NO_FLUSH");
	ignore_variable("PMEM_IS_PMEM_FORCE");
	ignore_variable("PMEM2_FORCE_GRANULARITY");

	if ((library = dlopen(LIBRARY, RTLD_NOW)) == NULL ||
		(libpmem.flush = dlsym(library, "pmem_flush")) == NULL ||
		(libpmem.drain = dlsym(library, "pmem_drain")) == NULL ||
		(libpmem.copy = dlsym(library, "pmem_memcpy")) == NULL ||
		(libpmem.has_auto_flush = dlsym(library, "pmem_has_auto_flush")) == NULL)
		return dlerror();
	return NULL;
}

const char *
walspeed_pmem_ignored(void)
{
	return ignored;
}

bool
walspeed_pmem_caches_persist(void)
{
	return libpmem.has_auto_flush() == 1;
}

/* Says where, then dies of the signal, so that the postmaster runs crash recovery. */
static void
report_bus_error(int signo, siginfo_t * info, void *context)
{
	const char *address = info->si_addr;
	char		message[MAXPGPATH + 256];

	for (const WalspeedMapping *mapping = mappings; mapping != NULL; mapping = mapping->next)
	{
		if (address < mapping->base || address >= mapping->base + mapping->size)
			continue;
		snprintf(message, sizeof(message),
				 "PANIC:  walspeed: bus error in file \"%s\" at offset %" PRIu64 "\n"
				 "HINT:  The device has a bad block there, or the file was truncated. Check the kernel log.\n",
				 mapping->path, mapping->offset + (address - mapping->base));
		if (write(STDERR_FILENO, message, strlen(message)) < 0)
			break;
	}
	raise(signo);
}

static void
catch_bus_errors(void)
{
	static bool installed;
	struct sigaction action = {.sa_sigaction = report_bus_error,.sa_flags = SA_SIGINFO | SA_RESETHAND};

	if (!installed)
		installed = sigaction(SIGBUS, &action, NULL) == 0;
}

/* The kernel uses a huge page only if the address is aligned as the extent is. */
static char *
map_aligned(int fd, uint64 offset, Size size, int flags)
{
	Size		reserved = size + WALSPEED_HUGE_PAGE;
	char	   *room = mmap(NULL, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	char	   *base;

	if (room == MAP_FAILED)
		return NULL;
	base = (char *) TYPEALIGN(WALSPEED_HUGE_PAGE, room);
	if (mmap(base, size, PROT_READ | PROT_WRITE, flags | MAP_FIXED, fd, offset) == MAP_FAILED)
	{
		int			save_errno = errno;

		munmap(room, reserved);
		errno = save_errno;
		return NULL;
	}
	if (base > room)
		munmap(room, base - room);
	munmap(base + size, room + reserved - (base + size));

	/* A core dump would read all of it, bad blocks included. */
	(void) madvise(base, size, MADV_DONTDUMP);
	return base;
}

bool
walspeed_pmem_map(WalspeedMapping *mapping, int fd, const char *path,
				  uint64 offset, Size size, WalspeedMedium medium)
{
	struct stat st;

	if (fstat(fd, &st) != 0)
		return false;
	if (st.st_size < offset + size)
	{
		errno = ENODATA;
		return false;
	}
	if (medium == WALSPEED_MEDIUM_PMEM && !walspeed_pmem_is_dax(fd))
	{
		if (errno != EOPNOTSUPP)
			return false;
		medium = WALSPEED_MEDIUM_BLOCK;
	}

	mapping->base = map_aligned(fd, offset, size,
								medium == WALSPEED_MEDIUM_PMEM ? MAP_SHARED_VALIDATE | MAP_SYNC : MAP_SHARED);
	if (mapping->base == NULL)
		return false;
	mapping->offset = offset;
	mapping->size = size;
	mapping->medium = medium;
	strlcpy(mapping->path, path, sizeof(mapping->path));
	mapping->next = mappings;
	mappings = mapping;
	catch_bus_errors();
	walspeed_pmem_sim_mapped(mapping, fd);
	return true;
}

void
walspeed_pmem_unmap(WalspeedMapping *mapping)
{
	WalspeedMapping *volatile *link = &mappings;

	if (mapping->base == NULL)
		return;
	while (*link != mapping)
		link = &(*link)->next;
	*link = mapping->next;
	walspeed_pmem_sim_unmapped(mapping);
	munmap(mapping->base, mapping->size);
	mapping->base = NULL;
}

/* Kernels before 5.14 refuse, and the faults are taken as they come. */
void
walspeed_pmem_fault_in(const WalspeedMapping *mapping, char *start, Size size)
{
	/* tmpfs maps many pages for each read fault, and maps them writable. */
	if (mapping->medium == WALSPEED_MEDIUM_EMULATED)
		(void) madvise(start, size, MADV_POPULATE_READ);
	else if (mapping->medium == WALSPEED_MEDIUM_PMEM)
		(void) madvise(start, size, MADV_POPULATE_WRITE);
}

void
walspeed_pmem_flush(const WalspeedMapping *mapping, const char *start, Size size)
{
	libpmem.flush(start, size);
	walspeed_pmem_sim_flushed(mapping, start, size);
}

void
walspeed_pmem_copy(const WalspeedMapping *mapping, char *dst, const char *src, Size size)
{
	libpmem.copy(dst, src, size, PMEM_F_MEM_NONTEMPORAL | PMEM_F_MEM_NODRAIN);
	walspeed_pmem_sim_flushed(mapping, dst, size);
}

void
walspeed_pmem_store_fence(void)
{
	libpmem.drain();
	walspeed_pmem_sim_store_fenced();
}
