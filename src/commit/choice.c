/*-------------------------------------------------------------------------
 *
 * choice.c
 *	  Chooses the commit engine, and says why.
 *
 * The postmaster chooses in two stages. The settings decide first, because
 * "postgres -C" must size shared memory without touching a file. When that
 * memory is set up, the storage is examined, and "auto" may still turn from
 * disk to mapped. The choice then stands until the server stops.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "miscadmin.h"
#include "utils/guc_tables.h"
#include "utils/memutils.h"
#include "walspeed/commit/choice.h"
#include "walspeed/commit/disk/disk.h"
#include "walspeed/commit/mapped/mapped.h"
#include "walspeed/commit/medium.h"
#include "walspeed/commit/ring/attach.h"
#include "walspeed/commit/ring/ring.h"
#include "walspeed/core/settings.h"
#include "walspeed/seams.h"

/* The postmaster sets these, and other processes inherit them. */
static const char *reason;
static const char *why_not_mapped;
static bool storage_examined;

void
walspeed_engine_select(void)
{
	static const WalspeedEngine *const engines[] = {
		[WALSPEED_ENGINE_DISK] = &walspeed_disk_engine,
		[WALSPEED_ENGINE_MAPPED] = &walspeed_mapped_engine,
		[WALSPEED_ENGINE_RING] = &walspeed_ring_engine,
		[WALSPEED_ENGINE_STOCK] = NULL,
	};

	if (!IsPostmasterEnvironment)
		reason = "single-user mode";
	else if (walspeed_engine_setting != WALSPEED_ENGINE_AUTO)
	{
		reason = "set by walspeed.engine";
		walspeed_engine = engines[walspeed_engine_setting];
	}
	else if (walspeed_ring_directory[0] != '\0')
	{
		reason = "chosen automatically, as walspeed.ring_directory is set";
		walspeed_engine = &walspeed_ring_engine;
	}
	else
	{
		reason = "chosen automatically";
		walspeed_engine = &walspeed_disk_engine;
	}
}

static bool
may_become_mapped(void)
{
	return !storage_examined && walspeed_engine_setting == WALSPEED_ENGINE_AUTO &&
		walspeed_engine == &walspeed_disk_engine;
}

/* The storage may not be touched yet, so leave room for either outcome. */
static Size
engine_shmem_size(void)
{
	Size		size = walspeed_engine ? walspeed_shmem_total(walspeed_engine->shmem) : 0;

	return may_become_mapped() ? Max(size, walspeed_shmem_total(walspeed_mapped_engine.shmem)) : size;
}

/*
 * The settings are first read before the storage is known. settle_choice()
 * asks again.
 */
static const char *
refuse_open_direct(void)
{
	if (!IsPostmasterEnvironment || !storage_examined)
		return NULL;
	if (walspeed_engine == NULL)
		return "the stock engine does not have this method";
	return walspeed_engine->refuse_open_direct();
}

static void
settle_choice(void *unused)
{
	const char *why_not = NULL;

	if (may_become_mapped() && walspeed_medium_wal_is_pmem(&why_not))
	{
		reason = "chosen automatically, as pg_wal is on persistent memory";
		walspeed_engine = &walspeed_mapped_engine;
	}
	else if (why_not != NULL)
		why_not_mapped = MemoryContextStrdup(TopMemoryContext, why_not);

	/* Under any engine: the last run may have left commits in a ring. */
	walspeed_ring_attach(walspeed_engine == &walspeed_ring_engine);
	if (walspeed_engine)
	{
		walspeed_engine->examine();
		walspeed_shmem_create(walspeed_engine->shmem);
	}
	storage_examined = true;

	if (wal_sync_method == WAL_SYNC_METHOD_OPEN_DIRECT && refuse_open_direct())
		ereport(FATAL,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"wal_sync_method\" cannot be \"open_direct\" for \"%s\": %s",
					   walspeed_engine == &walspeed_ring_engine ? walspeed_ring_directory : XLOGDIR,
					   refuse_open_direct()),
				errhint("Leave \"wal_sync_method\" unset, and a safe method is chosen."));
}

const WalspeedShmem walspeed_choice_shmem = {
	.nested_size = engine_shmem_size,
	.init = settle_choice,
};

const char *
walspeed_choice_reason(void)
{
	if (why_not_mapped == NULL)
		return reason;
	return psprintf("%s; %s is on persistent memory, but libpmem cannot be used: %s",
					reason, XLOGDIR, why_not_mapped);
}

void
walspeed_choice_announce(void)
{
	if (walspeed_engine == NULL)
	{
		ereport(IsPostmasterEnvironment ? LOG : NOTICE, errmsg("walspeed: engine stock (%s)", reason));
		return;
	}
	ereport(LOG,
			errmsg("walspeed: engine %s (%s): %s", walspeed_engine->name, reason, walspeed_engine->describe()),
			why_not_mapped ?
			errdetail("\"%s\" is on persistent memory, but libpmem cannot be used: %s.", XLOGDIR, why_not_mapped) : 0);
	walspeed_medium_warn();
}

/*
 * The check hook of wal_sync_method, which keeps a reload from choosing an
 * unsafe one.
 */
bool
walspeed_check_wal_sync_method(int *newval, void **extra, GucSource source)
{
	const char *refusal = *newval == WAL_SYNC_METHOD_OPEN_DIRECT ? refuse_open_direct() : NULL;

	if (refusal == NULL)
		return true;
	GUC_check_errdetail("\"open_direct\" cannot be used: %s.", refusal);
	GUC_check_errhint("Leave \"wal_sync_method\" unset, and a safe method is chosen.");
	return false;
}

/*
 * The show hook of wal_sync_method. Monitoring needs the method in force to
 * make sense of pg_stat_io's fsync counts.
 */
const char *
walspeed_show_wal_sync_method(void)
{
	if (walspeed_engine && !walspeed_engine_has_declined() && enableFsync &&
		walspeed_may_tune(WALSPEED_TUNE_WAL_SYNC_METHOD))
	{
		uint32		block_size;
		WalspeedSync sync = walspeed_engine->method(&block_size).sync;

		/* Only what could be set. */
		if (sync != WALSPEED_SYNC_MSYNC && sync != WALSPEED_SYNC_CACHE_FLUSH)
			return walspeed_sync_name(sync);
	}
	return config_enum_lookup_by_value((struct config_enum *) find_option("wal_sync_method", false, false, ERROR),
									   wal_sync_method);
}
