/* The list of commands, in the order in which `seen --help` shows them. The completions need each
 * command's subcommands to come straight after it. */
#include "commands/commands.h"

const command *const command_table[] = {
    &dedup_command,        &add_command,         &check_command,      &forget_command,
    &claim_command,        &release_command,     &run_command,        &offer_command,
    &queue_command,        &queue_set_command,   &queue_list_command, &queue_retry_command,
    &queue_remove_command, &queue_empty_command, &top_command,        &create_command,
    &plan_command,         &info_command,        &list_command,       &doctor_command,
    &metrics_command,      &copy_command,        &merge_command,      &fallback_command,
    &clear_command,        &drop_command,        &serve_command,
};

const size_t command_count = sizeof command_table / sizeof(const command *);
