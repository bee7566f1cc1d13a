/*-------------------------------------------------------------------------
 *
 * libraries.c
 *	  Finds the libraries and extensions that this build cannot load.
 *
 * PostgreSQL's own loader does the searching, and checks each library's version.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>

#include "access/xlog.h"
#include "archive/archive_module.h"
#include "commands/extension.h"
#include "fmgr.h"
#include "jit/jit.h"
#include "miscadmin.h"
#include "replication/logical.h"
#include "replication/slot.h"
#include "storage/fd.h"
#include "utils/guc.h"
#include "utils/varlena.h"
#include "walspeed/os/file.h"
#include "walspeed/preflight/answers.h"
#include "walspeed/preflight/checks.h"
#include "walspeed/preflight/facts.h"
#include "walspeed/seams.h"

#define LIBDIR "$libdir/"

/* The magic number, checksum, version and length before a slot's saved data. */
#define SLOT_HEADER_BYTES (4 * sizeof(uint32))

typedef struct Library
{
	const char *name;
	const char *symbols;		/* between spaces; NULL for one to preload */
	bool		restricted;		/* to $libdir/plugins */
} Library;

bool		walspeed_skip_library_init = false;

static void
load(const void *arg)
{
	const Library *library = arg;
	char	   *symbols;

	if (library->symbols == NULL)
	{
		load_file(library->name, library->restricted);
		return;
	}
	symbols = pstrdup(library->symbols);
	while (symbols != NULL)
		(void) load_external_function(library->name, strsep(&symbols, " "), true, NULL);
}

static const char *
remedy_for_missing(const Library *library)
{
	const WalspeedMessage *server = walspeed_fact(WALSPEED_FACT_SERVER);
	const char *name = library->name;
	const char *directory = "its directory";
	bool		bypasses_path;

	if (strncmp(name, LIBDIR, strlen(LIBDIR)) == 0)
		name += strlen(LIBDIR);
	if (is_absolute_path(name))
		return "Install the library at that path, or remove what uses it.";
	if (first_dir_separator(name) != NULL)
		return psprintf("Install the library as \"%s/%s\", or remove what uses it.", pkglib_path, name);

	if (server && pg_file_exists(psprintf("%s/%s%s", server->field[0], name, DLSUFFIX)))
		directory = psprintf("\"%s\"", server->field[0]);

	/*
	 * PostgreSQL searches the path for "$libdir/x" only when it wants a
	 * function.
	 */
	bypasses_path = name != library->name && library->symbols == NULL;
	return psprintf("Install the library in \"%s\", or add %s to \"dynamic_library_path\"%s, or remove what uses it.",
					pkglib_path, directory, bypasses_path ? " and name the library without \"" LIBDIR "\"" : "");
}

static void
check_library(const Library *library, WalspeedMessageType severity, const char *where)
{
	ErrorData  *error;
	const char *remedy;
	bool		from_loader;

	walspeed_answer(WALSPEED_ANSWER_LOADING, library->name);
	error = walspeed_try(load, library);
	walspeed_answer(WALSPEED_ANSWER_LOADING, NULL);
	if (error == NULL)
		return;

	from_loader = strcmp(error->filename, "dfmgr.c") == 0;
	if (!from_loader && error->sqlerrcode == ERRCODE_INSUFFICIENT_PRIVILEGE)
	{
		walspeed_found(WALSPEED_ANSWER_NOTE, "unchecked", where,
					   psprintf("library \"%s\" loads, but could not set itself up without writing: %s",
								library->name, error->message),
					   "Nothing needs doing if it starts under the running server. The check lets no library write.");
		return;
	}

	if (!from_loader)
		remedy = NULL;
	else if (strcmp(error->message_id, "could not access file \"%s\": %m") == 0 && error->saved_errno == ENOENT)
		remedy = remedy_for_missing(library);
	else
		remedy = "Install a build of the library for PostgreSQL " PG_MAJORVERSION
			" in the version that the cluster uses, with all that it depends on, or remove what uses it.";
	error->message = psprintf("library \"%s\" cannot be used: %s", library->name, error->message);
	walspeed_found_error(severity, "library", where, error, remedy);
}

static void
check_list(const char *list, const char *entry_point, bool restricted, const char *where)
{
	List	   *names;

	if (!SplitDirectoriesString(pstrdup(list), ',', &names))
	{
		walspeed_found(WALSPEED_ANSWER_BLOCKER, "library", where,
					   psprintf("invalid list syntax in \"%s\", so none of its libraries would be loaded", list),
					   "Put one comma between each two names.");
		return;
	}
	for (int i = 0; i < list_length(names); i++)
	{
		const char *name = list_nth(names, i);
		Library		library = {name, entry_point, restricted};

		if (restricted && first_dir_separator(name) == NULL)
			library.name = psprintf(LIBDIR "plugins/%s", name);
		check_library(&library, WALSPEED_ANSWER_BLOCKER, where);
	}
}

/* Checks the server's own value of a setting, and those of roles and databases. */
static void
check_setting(const char *name, const char *entry_point, bool restricted)
{
	List	   *others = walspeed_facts_of_setting(name);

	check_list(GetConfigOption(name, false, false), entry_point, restricted, walspeed_place_of(name));
	foreach_ptr(WalspeedMessage, other, others)
		check_list(other->field[1], entry_point, restricted, psprintf("%s, for %s", name, other->field[2]));
}

/*
 * Loads shared_preload_libraries one by one, so that a failure hides no other,
 * and then has PostgreSQL finish that step, which defines our own settings.
 */
void
walspeed_preflight_preload(void)
{
	char	   *libraries = shared_preload_libraries_string;

	process_shared_preload_libraries_in_progress = true;
	check_setting("shared_preload_libraries", NULL, false);
	(void) walspeed_take_logged();

	shared_preload_libraries_string = NULL;
	process_shared_preload_libraries();
	shared_preload_libraries_string = libraries;
	walspeed_found_logged("setting", NULL);
}

/* PostgreSQL looks for the provider in $libdir alone, and silently does without. */
static void
check_jit(void)
{
	const WalspeedMessage *server = walspeed_fact(WALSPEED_FACT_SERVER);
	Library		provider = {psprintf("%s/%s%s", pkglib_path, jit_provider, DLSUFFIX), "_PG_jit_provider_init"};
	const char *where = walspeed_place_of("jit_provider");

	if (!jit_enabled)
		return;
	if (pg_file_exists(provider.name))
		check_library(&provider, WALSPEED_ANSWER_BLOCKER, where);
	else if (server == NULL || server->field[1][0] == 't')
		walspeed_found(WALSPEED_ANSWER_NOTE, "library", where,
					   psprintf("queries will run without JIT compilation, because there is no \"%s\"", provider.name),
					   "If long queries gain from JIT, install a build of walspeed that has it. Otherwise set \"jit\" to off.");
}

static bool
list_has(const char *list, const char *name)
{
	List	   *names;

	if (!SplitGUCList(pstrdup(list), ',', &names))
		return false;
	for (int i = 0; i < list_length(names); i++)
		if (strcmp(list_nth(names, i), name) == 0)
			return true;
	return false;
}

/* An earlier minor release of PostgreSQL allowed every plugin. */
static bool
plugin_is_allowed(const char *plugin)
{
	List	   *others = walspeed_facts_of_setting("output_plugin_libraries");

	foreach_ptr(WalspeedMessage, other, others)
	{
		if (list_has(other->field[1], plugin))
			return true;
	}
	return list_has(output_plugin_libraries_string, plugin);
}

static void
check_slot(const char *name)
{
	const char *where = psprintf("replication slot \"%s\"", name);
	int			fd = open(psprintf(PG_REPLSLOT_DIR "/%s/state", name), O_RDONLY | O_CLOEXEC);
	ReplicationSlotPersistentData slot = {0};
	Library		plugin = {NameStr(slot.plugin), "_PG_output_plugin_init"};

	/* The running server may have dropped the slot just now. */
	if (fd < 0 || !walspeed_close_after(fd, walspeed_read_all(fd, &slot, sizeof(slot), SLOT_HEADER_BYTES)))
		return;
	if (!OidIsValid(slot.database) || slot.persistency != RS_PERSISTENT || slot.invalidated != RS_INVAL_NONE)
		return;

	NameStr(slot.plugin)[NAMEDATALEN - 1] = '\0';
	check_library(&plugin, WALSPEED_ANSWER_BLOCKER, where);
	if (!plugin_is_allowed(plugin.name))
		walspeed_found(WALSPEED_ANSWER_BLOCKER, "library", where,
					   psprintf("library \"%s\" may not be used as an output plugin", plugin.name),
					   "Add it to \"output_plugin_libraries\".");
}

static void
check_slots(void)
{
	DIR		   *directory = AllocateDir(PG_REPLSLOT_DIR);
	struct dirent *entry;

	/* The name of a slot that is being created or dropped has a dot. */
	while ((entry = ReadDir(directory, PG_REPLSLOT_DIR)) != NULL)
		if (strchr(entry->d_name, '.') == NULL)
			check_slot(entry->d_name);
	FreeDir(directory);
}

/*
 * Checks the libraries that other processes than the postmaster load. Their
 * _PG_init() may need shared memory or a database, so we only link them.
 */
void
walspeed_preflight_libraries(void)
{
	Library		archiver = {XLogArchiveLibrary, "_PG_archive_module_init"};
	List	   *functions = walspeed_facts(WALSPEED_FACT_FUNCTIONS);

	walspeed_skip_library_init = true;
	check_setting("session_preload_libraries", NULL, false);
	check_setting("local_preload_libraries", NULL, true);
	check_setting("oauth_validator_libraries", "_PG_oauth_validator_module_init", false);
	if (archiver.name[0] != '\0')
		check_library(&archiver, XLogArchivingActive() ? WALSPEED_ANSWER_BLOCKER : WALSPEED_ANSWER_NOTE,
					  walspeed_place_of("archive_library"));
	check_jit();
	check_slots();
	foreach_ptr(WalspeedMessage, fact, functions)
	{
		Library		library = {fact->field[0], fact->field[1]};

		check_library(&library, WALSPEED_ANSWER_BLOCKER, psprintf("functions in database \"%s\"", fact->field[2]));
	}
}

/* An extension that the running server lacks too is no reason not to switch. */
void
walspeed_preflight_extensions(void)
{
	List	   *extensions = walspeed_facts(WALSPEED_FACT_EXTENSION);
	char		share[MAXPGPATH];

	get_share_path(my_exec_path, share);
	foreach_ptr(WalspeedMessage, fact, extensions)
	{
		bool		running_has_it = fact->field[1][0] == 't';

		if (!extension_file_exists(fact->field[0]))
			walspeed_found(running_has_it ? WALSPEED_ANSWER_BLOCKER : WALSPEED_ANSWER_NOTE,
						   "extension", psprintf("database \"%s\"", fact->field[2]),
						   psprintf("extension \"%s\" is not available%s", fact->field[0],
									running_has_it ? "" : ", and the running server lacks its files too"),
						   psprintf("Install it under \"%s\", or add the directory above its \"extension\" directory to \"extension_control_path\", or drop it.",
									share));
	}
}
