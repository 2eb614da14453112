/* seen_describe is run by the build. It writes the man page and the shell completions to standard
 * output, from the same tables as --help, so that they cannot disagree with the command. */
#ifndef SEEN_PACKAGING_DESCRIBE_H
#define SEEN_PACKAGING_DESCRIBE_H

#include "args/command.h"
#include "args/options.h"

/* Writes the man page up to the sections in ending.man. It reads the output of `seen --help` from
 * standard input. */
void write_man_page(void);

/* These write the shell functions that ending.bash and ending.zsh call. */
void write_bash_tables(void);
void write_zsh_tables(void);

#endif
