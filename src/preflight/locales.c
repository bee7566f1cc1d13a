/*-------------------------------------------------------------------------
 *
 * locales.c
 *	  Finds collations and time zones that differ from the running server's.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <locale.h>

#include "catalog/pg_collation.h"
#include "pgtime.h"
#include "utils/pg_locale.h"
#include "walspeed/preflight/answers.h"
#include "walspeed/preflight/checks.h"
#include "walspeed/preflight/facts.h"

#define ZONE_REMEDY "Give both servers the same time-zone data. A build of walspeed that reads the system's follows its \"tzdata\" package."

static void
compare_collation(const void *arg)
{
	const WalspeedMessage *fact = arg;
	char		provider = fact->field[0][0];
	const char *locale = fact->field[1];
	const char *theirs = fact->field[2];
	const char *ours = get_collation_actual_version(provider, locale);

	if (provider == COLLPROVIDER_LIBC ? !check_locale(LC_COLLATE, locale, NULL) : ours == NULL)
		ereport(ERROR,
				errmsg("the %s locale \"%s\" is not available", collprovider_name(provider), locale),
				errhint("Install the locale, or a build of walspeed that has its provider."));
	if (strcmp(theirs, ours ? ours : "") != 0)
		ereport(ERROR,
				errmsg("the %s locale \"%s\" has version %s in the running server and %s in walspeed, so text may sort differently and indexes may miss rows",
					   collprovider_name(provider), locale, theirs, ours ? ours : "none"),
				errhint("Run walspeed with the same version of that library. Otherwise, after the switch and before clients connect, rebuild the indexes that use the locale, check the bounds of partitions, and refresh the version with ALTER COLLATION or ALTER DATABASE."));
}

void
walspeed_preflight_collations(void)
{
	List	   *collations = walspeed_facts(WALSPEED_FACT_COLLATION);

	foreach_ptr(WalspeedMessage, fact, collations)
	{
		ErrorData  *error = walspeed_try(compare_collation, fact);

		if (error != NULL)
			walspeed_found_error(WALSPEED_ANSWER_BLOCKER, "collation", fact->field[3], error, NULL);
	}
}

/* Takes the next number from the text of an array, such as "{1,2}". */
static bool
next_number(const char **array, int64 *number)
{
	char	   *end;

	if (**array != '{' && **array != ',')
		return false;
	*number = strtoi64(*array + 1, &end, 10);
	*array = end;
	return true;
}

/* Returns the latest day on which a zone's offset differs, or NULL. */
static const char *
find_difference(const pg_tz *zone, const char *instants, const char *offsets)
{
	const char *day = NULL;
	pg_time_t	instant;
	int64		offset;

	while (next_number(&instants, &instant) && next_number(&offsets, &offset))
	{
		const struct pg_tm *local = pg_localtime(&instant, zone);

		if (local->tm_gmtoff != offset)
			day = psprintf("%d-%02d-%02d", local->tm_year + 1900, local->tm_mon + 1, local->tm_mday);
	}
	return day;
}

/* Returns the place that makes a zone the default of some sessions, or NULL. */
static const char *
find_use(const char *name)
{
	List	   *others = walspeed_facts_of_setting("TimeZone");

	if (pg_strcasecmp(name, pg_get_timezone_name(session_timezone)) == 0)
		return walspeed_place_of("TimeZone");
	foreach_ptr(WalspeedMessage, other, others)
	{
		if (pg_strcasecmp(name, other->field[1]) == 0)
			return psprintf("TimeZone, for %s", other->field[2]);
	}
	return NULL;
}

/*
 * Time-zone data have no version that a server can tell, so we compare what
 * they do. A zone that no setting names is only worth a note.
 */
void
walspeed_preflight_time_zones(void)
{
	const WalspeedMessage *instants = walspeed_fact(WALSPEED_FACT_INSTANTS);
	List	   *zones = walspeed_facts(WALSPEED_FACT_ZONE);

	foreach_ptr(WalspeedMessage, fact, zones)
	{
		const char *name = fact->field[0];
		const pg_tz *zone = pg_tzset(name);
		const char *day = zone ? find_difference(zone, instants->field[0], fact->field[1]) : NULL;
		const char *use;

		if (zone != NULL && day == NULL)
			continue;
		if ((use = find_use(name)) != NULL)
			walspeed_found(WALSPEED_ANSWER_BLOCKER, "time_zone", use,
						   zone ? psprintf("time zone \"%s\" gives other times than in the running server, as on %s", name, day) :
						   psprintf("time zone \"%s\" is not available", name),
						   ZONE_REMEDY);
		else if (zone != NULL)
			walspeed_found(WALSPEED_ANSWER_NOTE, "time_zone", psprintf("%s, as on %s", name, day),
						   "some time zones give other times than in the running server", ZONE_REMEDY);
		else
			walspeed_found(WALSPEED_ANSWER_NOTE, "time_zone", name,
						   "some of the running server's time zones are not available", ZONE_REMEDY);
	}
}
