/* The table of commands. To add one, define it beside its code and list it in commands.c. */
#ifndef SEEN_CLI_COMMANDS_COMMANDS_H
#define SEEN_CLI_COMMANDS_COMMANDS_H

#include "base/message.h"
#include "base/settings.h"

typedef struct command {
    const char *name;
    const char *operands; /* as the help shows them */
    size_t min_operands;
    size_t max_operands;
    bool ends_with_command; /* the operands after the first are another program's */
    unsigned option_groups;
    exit_status (*run)(const settings *given);
    const char *summary;
    const char *description;
    const char *examples;
} command;

extern const command dedup_command, add_command, check_command;
extern const command create_command, clear_command, drop_command;
extern const command plan_command, info_command, doctor_command;
extern const command claim_command, release_command, run_command;
extern const command copy_command, merge_command, list_command;
extern const command serve_command;

extern const command *const command_table[];
extern const size_t command_count;

#endif
