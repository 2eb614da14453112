/* What the parser and the help know of a command. */
#ifndef SEEN_CLI_ARGS_COMMAND_H
#define SEEN_CLI_ARGS_COMMAND_H

#include "base/message.h"
#include "base/settings.h"

typedef struct command {
    const char *name;
    const char *operands; /* as the help shows them */
    size_t min_operands;
    size_t max_operands;
    bool ends_with_command; /* the operands after the first are another program's */
    bool waits_by_default;  /* it rides out an outage even without --retry-for */
    unsigned option_groups;
    exit_status (*run)(const settings *given);
    const char *summary;
    const char *description;
    const char *examples;
} command;

/* The program supplies these. */
extern const command *const command_table[];
extern const size_t command_count;

#endif
