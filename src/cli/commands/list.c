/* list: the names of the filters on a server. */
#include <stdio.h>

#include "args/options.h"
#include "base/filter.h"
#include "commands/commands.h"

static void print_name(void *context, const char *name) {
    (void)context;
    puts(printable(name).text);
}

static exit_status run_list(const settings *given) {
    outage wait = {0};
    seen_status status = SEEN_OK;
    do {
        status = seen_list(given->operands[0], &given->filter, print_name, NULL);
    } while (outage_should_retry(&wait, given, status));
    return status == SEEN_OK ? EXIT_DONE : say_failure(status);
}

const command list_command = {
    .name = "list",
    .operands = "URL",
    .min_operands = 1,
    .max_operands = 1,
    .option_groups = OPTIONS_CONNECT,
    .run = run_list,
    .summary = "name the filters on a server",
    .description = "Prints the names of the filters on a Redis server or Cluster, in order.\n",
    .examples = "  seen list redis://host\n"
                "  seen list unix:///run/redis/redis.sock\n",
};
