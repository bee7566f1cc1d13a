/*-------------------------------------------------------------------------
 *
 * files.h
 *	  Reads the small files of a data directory.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_CHECK_FILES_H
#define WALSPEED_CHECK_FILES_H

/* The whole text, or NULL if there is no such file. Any other failure is fatal. */
extern char *walspeed_read_text(const char *directory, const char *name);

#endif							/* WALSPEED_CHECK_FILES_H */
