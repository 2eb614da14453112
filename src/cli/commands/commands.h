/* The table of commands. To add one, define it beside its code and list it in commands.c. */
#ifndef SEEN_CLI_COMMANDS_COMMANDS_H
#define SEEN_CLI_COMMANDS_COMMANDS_H

#include "args/command.h"

extern const command dedup_command, add_command, check_command;
extern const command create_command, fallback_command, clear_command, drop_command;
extern const command plan_command, info_command, doctor_command, metrics_command;
extern const command claim_command, release_command, run_command;
extern const command offer_command, queue_command;
extern const command copy_command, merge_command, list_command;
extern const command serve_command;

#endif
