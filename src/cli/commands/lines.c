/* dedup, add and check: the commands that put lines through a filter. */
#include "args/options.h"
#include "commands/commands.h"
#include "pipeline/import.h"
#include "pipeline/pipeline.h"

static exit_status run_dedup(const settings *given) {
    line_action action = {.ask = ask_add, .records = true, .prints = ANSWER_BIT(SEEN_NEW)};
    return pipeline_run(given, &action);
}

static exit_status run_add(const settings *given) {
    line_action action = {.ask = ask_add, .records = true};
    return (given->from != NULL ? import_run : pipeline_run)(given, &action);
}

static exit_status run_check(const settings *given) {
    answer_set wanted = ANSWER_BIT(given->absent ? SEEN_NEW : SEEN_OLD);
    line_action action = {.ask = ask_check, .prints = given->quiet ? 0 : wanted, .seeks = wanted};
    return pipeline_run(given, &action);
}

const command dedup_command = {
    .name = "dedup",
    .operands = "ADDRESS [FILE...]",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .waits_by_default = true,
    .option_groups =
        OPTIONS_FOR_ASKING | OPTIONS_CREATE | OPTIONS_REPLICAS | OPTIONS_BULK | OPTIONS_PROMOTE,
    .run = run_dedup,
    .summary = "print the lines never seen before, and record them",
    .description =
        "Prints the lines never seen before, in input order, and records them. Of all\n"
        "the workers that share the filter, only one prints a given line. With no FILE,\n"
        "or for -, reads standard input. A missing filter file is created.\n",
    .examples = "  seen dedup crawl.seen urls.txt > new-urls.txt\n"
                "  seen dedup :memory: --capacity 50M huge.log\n"
                "  dht-sniffer | seen dedup 'redis://host#crawl' | fetch-metadata\n"
                "  sniffer | seen dedup 'redis://host#crawl' --retry-for 5m --on-error new\n",
};

const command add_command = {
    .name = "add",
    .operands = "ADDRESS [FILE...]",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .waits_by_default = true,
    .option_groups =
        OPTIONS_FOR_ASKING | OPTIONS_CREATE | OPTIONS_REPLICAS | OPTIONS_IMPORT | OPTIONS_PROMOTE,
    .run = run_add,
    .summary = "record lines, and print nothing",
    .description = "Records lines, and prints nothing. With no FILE, or for -, reads standard\n"
                   "input. A missing filter file is created.\n",
    .examples = "  seen add crawl.seen --type infohash fetched.txt\n"
                "  zcat history.gz | seen add 'redis://host#crawl'\n"
                "  seen add crawl.seen --from 'redis://old-host#fetched'\n",
};

const command check_command = {
    .name = "check",
    .operands = "ADDRESS [FILE...]",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .waits_by_default = true,
    .option_groups = OPTIONS_FOR_ASKING | OPTIONS_ABSENT,
    .run = run_check,
    .summary = "print the lines already seen, and record nothing",
    .description = "Prints the lines already seen, and records nothing. With no FILE, or for -,\n"
                   "reads standard input. As with grep, the status is 1 if no line was selected.\n",
    .examples = "  seen check --absent crawl.seen wanted.txt\n"
                "  echo \"$url\" | seen check -q 'redis://host#crawl' && echo known\n",
};
