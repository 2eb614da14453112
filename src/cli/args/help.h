/* --help, written from the tables of commands and options. */
#ifndef SEEN_CLI_ARGS_HELP_H
#define SEEN_CLI_ARGS_HELP_H

#include "args/command.h"

/* For one command, or for them all if `chosen` is NULL. */
void print_help(const command *chosen);

#endif
