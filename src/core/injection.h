/*-------------------------------------------------------------------------
 *
 * injection.h
 *	  Injection points that a test controls with files.
 *
 * PostgreSQL's own points are attached and woken through SQL, which is not to be
 * had during crash recovery. Ours work in every process from the start of the
 * server, and in critical sections. The test build has a setting for them,
 * walspeed.debug_injection_directory, and a point is attached while a file of
 * its name exists there. test/support/injection.py is the other end.
 *
 * Any other build compiles the points away.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_INJECTION_H
#define WALSPEED_INJECTION_H

#if defined(USE_INJECTION_POINTS) && !defined(FRONTEND)

extern char *walspeed_injection_directory;

extern bool walspeed_injection_reach(const char *name);
extern void walspeed_injection_nap(void);

/* Is the point attached? If so, the test is told that it has been reached. */
#define WALSPEED_INJECTED(name) walspeed_injection_reach(name)

/* Waits here for as long as the point is attached and the condition holds. */
#define WALSPEED_INJECTION_WAIT(name, condition) \
	do { \
		while (WALSPEED_INJECTED(name) && (condition)) \
			walspeed_injection_nap(); \
	} while (0)

#else

#define WALSPEED_INJECTED(name) false
#define WALSPEED_INJECTION_WAIT(name, condition) ((void) 0)

#endif

/* Waits here until the test detaches the point. */
#define WALSPEED_INJECTION_POINT(name) WALSPEED_INJECTION_WAIT(name, true)

#endif							/* WALSPEED_INJECTION_H */
