/*-------------------------------------------------------------------------
 *
 * checks.h
 *	  The preflight's checks, each of which sends what it finds.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_PREFLIGHT_CHECKS_H
#define WALSPEED_PREFLIGHT_CHECKS_H

/* libraries.c */
extern void walspeed_preflight_preload(void);
extern void walspeed_preflight_libraries(void);
extern void walspeed_preflight_extensions(void);

/* configuration.c */
extern void walspeed_preflight_tuning(void);
extern void walspeed_preflight_storage(void);

/* logins.c */
extern void walspeed_preflight_tls(void);
extern void walspeed_preflight_authentication(void);

/* huge_pages.c */
extern long walspeed_preflight_huge_pages_held(void);
extern void walspeed_preflight_huge_pages(long held);

/* locales.c */
extern void walspeed_preflight_collations(void);
extern void walspeed_preflight_time_zones(void);

#endif							/* WALSPEED_PREFLIGHT_CHECKS_H */
