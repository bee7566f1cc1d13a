/*-------------------------------------------------------------------------
 *
 * settings.c
 *	  Defines the walspeed.* settings, and refuses to start on bad ones.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <limits.h>

#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "utils/guc.h"
#include "utils/guc_tables.h"
#include "walspeed/core/faults.h"
#include "walspeed/core/settings.h"
#include "walspeed/version.h"

#define PREFIX "walspeed."

/* A walspeed.* setting as the operator wrote it. */
typedef struct GivenSetting
{
	char	   *name;
	char	   *value;
	char	   *place;			/* NULL unless it is in a file */
} GivenSetting;

int			walspeed_engine_setting = WALSPEED_ENGINE_AUTO;
int			walspeed_preallocate_mb = -1;
bool		walspeed_padding = true;
char	   *walspeed_ring_directory;
int			walspeed_ring_size_mb = 256;
bool		walspeed_early_wal = false;
bool		walspeed_pmem_emulation = false;
bool		walspeed_replay_enabled = true;
int			walspeed_replay_reads = WALSPEED_REPLAY_READS_AUTO;
int			walspeed_restore_ahead = 0;
int			walspeed_restart_setting = WALSPEED_RESTART_INSTANT;
int			walspeed_restart_workers = -1;
int			walspeed_restart_memory_kb = -1;

static char *version;

static const struct config_enum_entry engine_options[] = {
	{"auto", WALSPEED_ENGINE_AUTO, false},
	{"disk", WALSPEED_ENGINE_DISK, false},
	{"mapped", WALSPEED_ENGINE_MAPPED, false},
	{"ring", WALSPEED_ENGINE_RING, false},
	{"stock", WALSPEED_ENGINE_STOCK, false},
	{NULL, 0, false}
};

static const struct config_enum_entry replay_reads_options[] = {
	{"auto", WALSPEED_REPLAY_READS_AUTO, false},
	{"hint", WALSPEED_REPLAY_READS_HINT, false},
	{"async", WALSPEED_REPLAY_READS_ASYNC, false},
	{NULL, 0, false}
};

static const struct config_enum_entry restart_options[] = {
	[WALSPEED_RESTART_SERIAL] = {"serial", WALSPEED_RESTART_SERIAL, false},
	[WALSPEED_RESTART_PARALLEL] = {"parallel", WALSPEED_RESTART_PARALLEL, false},
	[WALSPEED_RESTART_INSTANT] = {"instant", WALSPEED_RESTART_INSTANT, false},
	{NULL, 0, false}
};

static const char *const tunable_names[WALSPEED_NUM_TUNABLES] = {
	[WALSPEED_TUNE_COMMIT_DELAY] = "commit_delay",
	[WALSPEED_TUNE_WAL_RECYCLE] = "wal_recycle",
	[WALSPEED_TUNE_WAL_SKIP_THRESHOLD] = "wal_skip_threshold",
	[WALSPEED_TUNE_WAL_SYNC_METHOD] = "wal_sync_method",
	[WALSPEED_TUNE_WAL_WRITER_FLUSH_AFTER] = "wal_writer_flush_after",
	[WALSPEED_TUNE_MAINTENANCE_IO_CONCURRENCY] = "maintenance_io_concurrency",
	[WALSPEED_TUNE_IO_WORKERS] = "io_workers",
	[WALSPEED_TUNE_WAL_DECODE_BUFFER_SIZE] = "wal_decode_buffer_size",
	[WALSPEED_TUNE_RECOVERY_INIT_SYNC_METHOD] = "recovery_init_sync_method",
};
static const struct config_generic *tunables[WALSPEED_NUM_TUNABLES];

/* Until they are defined, our settings are placeholders that take any text. */
static List *
collect_given_settings(void)
{
	List	   *given = NIL;
	int			count;
	struct config_generic **all = get_guc_variables(&count);

	for (int i = 0; i < count; i++)
	{
		GivenSetting *setting;
		const char *value;

		if (pg_strncasecmp(all[i]->name, PREFIX, strlen(PREFIX)) != 0)
			continue;
		value = GetConfigOption(all[i]->name, false, false);
		setting = palloc_object(GivenSetting);
		setting->name = pstrdup(all[i]->name);
		setting->value = pstrdup(value ? value : "");
		setting->place = all[i]->source != PGC_S_FILE ? NULL :
			psprintf("line %d of configuration file \"%s\"", all[i]->sourceline, all[i]->sourcefile);
		given = lappend(given, setting);
	}
	pfree(all);
	return given;
}

static const char *
list_settings(void)
{
	StringInfoData text;
	int			count;
	struct config_generic **all = get_guc_variables(&count);

	initStringInfo(&text);
	for (int i = 0; i < count; i++)
		if (strncmp(all[i]->name, PREFIX, strlen(PREFIX)) == 0 &&
			!(all[i]->flags & (GUC_CUSTOM_PLACEHOLDER | GUC_NOT_IN_SAMPLE)))
			appendStringInfo(&text, "%s\"%s\"", text.len > 0 ? ", " : "", all[i]->name);
	return text.data;
}

/*
 * PostgreSQL would warn and carry on with the default, leaving the operator to
 * believe in a setting that is not in force.
 */
static void
check_given_setting(const GivenSetting *setting, int elevel)
{
	struct config_generic *variable = find_option(setting->name, false, true, FATAL);

	if (variable == NULL || (variable->flags & GUC_CUSTOM_PLACEHOLDER))
		ereport(elevel,
				errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("unrecognized configuration parameter \"%s\" with value \"%s\"",
					   setting->name, setting->value),
				errhint("Correct or remove it. The walspeed settings are %s.", list_settings()),
				setting->place ? errcontext("%s", setting->place) : 0);

	/* Defining the variable has already warned of the reason. */
	else if (set_config_option(setting->name, setting->value, PGC_POSTMASTER,
							   PGC_S_OVERRIDE, GUC_ACTION_SET, false, DEBUG5, false) == 0)
		ereport(elevel,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid value for parameter \"%s\": \"%s\"",
					   setting->name, setting->value),
				errhint("Correct or remove it. %s", variable->long_desc),
				setting->place ? errcontext("%s", setting->place) : 0);
}

static bool
check_restart_memory(int *kilobytes, void **extra, GucSource source)
{
	GUC_check_errdetail("It must be -1, or at least %dkB.", WALSPEED_MIN_RESTART_MEMORY_KB);
	return *kilobytes == -1 || *kilobytes >= WALSPEED_MIN_RESTART_MEMORY_KB;
}

void
walspeed_settings_define(int elevel)
{
	List	   *given = collect_given_settings();

	DefineCustomEnumVariable("walspeed.engine",
							 "Selects the code that writes WAL.",
							 "The engines are \"disk\", \"mapped\", \"ring\" and \"stock\"; \"auto\" chooses one.",
							 &walspeed_engine_setting,
							 WALSPEED_ENGINE_AUTO, engine_options,
							 PGC_POSTMASTER, 0, NULL, NULL, NULL);
	DefineCustomIntVariable("walspeed.preallocate",
							"Sets the amount of WAL kept ready ahead of the insert point.",
							"A size keeps that much ready, 0 keeps none, and -1 follows the rate of writing.",
							&walspeed_preallocate_mb,
							-1, -1, INT_MAX,
							PGC_SIGHUP, GUC_UNIT_MB, NULL, NULL, NULL);
	DefineCustomBoolVariable("walspeed.padding",
							 "Pads WAL with no-op records where that lets commits overlap.",
							 "With \"on\", WAL may grow by up to 30%; with \"off\", it does not.",
							 &walspeed_padding,
							 true,
							 PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomStringVariable("walspeed.ring_directory",
							   "Sets the directory that holds the ring.",
							   "It must lie outside the data directory, where a relative path starts.",
							   &walspeed_ring_directory,
							   "",
							   PGC_POSTMASTER, GUC_SUPERUSER_ONLY, NULL, NULL, NULL);
	DefineCustomIntVariable("walspeed.ring_size",
							"Sets the size of the ring.",
							"It may be from 16MB to 1TB.",
							&walspeed_ring_size_mb,
							256, 16, 1024 * 1024,
							PGC_POSTMASTER, GUC_UNIT_MB, NULL, NULL, NULL);
	DefineCustomBoolVariable("walspeed.early_wal",
							 "Sends WAL to a synchronous standby while the primary flushes it.",
							 "It must be \"on\" on both servers, and each needs a ring; the default is \"off\".",
							 &walspeed_early_wal,
							 false,
							 PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomBoolVariable("walspeed.pmem_emulation",
							 "Treats tmpfs as persistent memory, for tests.",
							 "With \"on\", commits there are not durable; \"off\" is safe.",
							 &walspeed_pmem_emulation,
							 false,
							 PGC_POSTMASTER, 0, NULL, NULL, NULL);
	DefineCustomBoolVariable("walspeed.replay",
							 "Replays WAL with look-ahead and helper processes.",
							 "With \"off\", PostgreSQL's own replay runs; the default is \"on\".",
							 &walspeed_replay_enabled,
							 true,
							 PGC_POSTMASTER, 0, NULL, NULL, NULL);
	DefineCustomEnumVariable("walspeed.replay_reads",
							 "Selects how replay reads pages ahead.",
							 "The ways are \"hint\" and \"async\"; \"auto\" chooses one when redo has to wait.",
							 &walspeed_replay_reads,
							 WALSPEED_REPLAY_READS_AUTO, replay_reads_options,
							 PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomIntVariable("walspeed.restore_ahead",
							"Sets how many further segments \"restore_command\" fetches at once.",
							"It may be up to " CppAsString2(WALSPEED_MAX_RESTORE_AHEAD) ", and 0 fetches none ahead.",
							&walspeed_restore_ahead,
							0, 0, WALSPEED_MAX_RESTORE_AHEAD,
							PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomEnumVariable("walspeed.restart",
							 "Selects how the server recovers from a crash.",
							 "With \"instant\", it opens before its pages are rebuilt; with \"parallel\" or \"serial\", it does not.",
							 &walspeed_restart_setting,
							 WALSPEED_RESTART_INSTANT, restart_options,
							 PGC_POSTMASTER, 0, NULL, NULL, NULL);
	DefineCustomIntVariable("walspeed.restart_workers",
							"Sets the number of processes that rebuild pages after a crash.",
							"It may be up to " CppAsString2(WALSPEED_MAX_RESTART_WORKERS) ", and -1 follows the number of processors.",
							&walspeed_restart_workers,
							-1, -1, WALSPEED_MAX_RESTART_WORKERS,
							PGC_POSTMASTER, 0, NULL, NULL, NULL);
	DefineCustomIntVariable("walspeed.restart_memory",
							"Sets the most memory that the index of WAL may take after a crash.",
							"It may be from 128kB to 64GB, and -1 follows \"shared_buffers\".",
							&walspeed_restart_memory_kb,
							-1, -1, WALSPEED_MAX_RESTART_MEMORY_KB,
							PGC_POSTMASTER, GUC_UNIT_KB, check_restart_memory, NULL, NULL);
	DefineCustomStringVariable("walspeed.version",
							   "Shows the version of walspeed.",
							   "It cannot be set.",
							   &version,
							   WALSPEED_VERSION,
							   PGC_INTERNAL, GUC_NOT_IN_SAMPLE | GUC_DISALLOW_IN_FILE, NULL, NULL, NULL);
	walspeed_faults_define_settings();

	foreach_ptr(GivenSetting, setting, given)
		check_given_setting(setting, elevel);
	MarkGUCPrefixReserved("walspeed");

	for (int i = 0; i < WALSPEED_NUM_TUNABLES; i++)
		tunables[i] = find_option(tunable_names[i], false, false, FATAL);
}

const char *
walspeed_restart_name(WalspeedRestart mode)
{
	return restart_options[mode].name;
}

bool
walspeed_restart_is_wanted(void)
{
	return IsPostmasterEnvironment && walspeed_replay_enabled && walspeed_restart_setting != WALSPEED_RESTART_SERIAL;
}

bool
walspeed_restart_is_set(void)
{
	return find_option("walspeed.restart", false, false, FATAL)->source != PGC_S_DEFAULT;
}

const char *
walspeed_tunable_name(WalspeedTunable tunable)
{
	return tunable_names[tunable];
}

/* A setting counts as set even if it was set to its default value. */
bool
walspeed_may_tune(WalspeedTunable tunable)
{
	/* Bootstrap mode does not define the settings. */
	return tunables[tunable] != NULL && tunables[tunable]->source == PGC_S_DEFAULT;
}
