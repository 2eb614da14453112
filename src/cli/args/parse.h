/* From argv to a command and its settings. */
#ifndef SEEN_CLI_ARGS_PARSE_H
#define SEEN_CLI_ARGS_PARSE_H

#include "args/command.h"

/* Says what is wrong, and returns false, on wrong usage. Operands are gathered inside `argv`.
 * `*chosen` is NULL only with --help or --version. */
bool parse_command_line(int argc, char **argv, const command **chosen, settings *given);

#endif
