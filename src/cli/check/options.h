/*-------------------------------------------------------------------------
 *
 * options.h
 *	  Recovers a server's command line from postmaster.opts.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WALSPEED_CHECK_OPTIONS_H
#define WALSPEED_CHECK_OPTIONS_H

#include "fe_utils/simple_list.h"

/* Appends the arguments, without the program's name, in that file's text. */
extern void walspeed_options_split(const char *text, SimpleStringList *options);

#endif							/* WALSPEED_CHECK_OPTIONS_H */
