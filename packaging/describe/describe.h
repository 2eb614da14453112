/* Writes the man page and the completions from the command's tables, to standard output. */
#ifndef SEEN_PACKAGING_DESCRIBE_H
#define SEEN_PACKAGING_DESCRIBE_H

#include "args/command.h"
#include "args/options.h"

/* Reads the output of `seen --help` from standard input. */
void write_man_page(void);

void write_bash_tables(void);
void write_zsh_tables(void);

/* `chosen` is NULL before a command is named. */
static inline bool takes(const command *chosen, const option_spec *spec) {
    return (spec->group & (OPTIONS_GENERAL | (chosen != NULL ? chosen->option_groups : 0))) != 0;
}

#endif
