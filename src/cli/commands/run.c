/* This file defines the run command. The code that does its work is in the run folder. */
#include "run/run.h"
#include "args/options.h"
#include "commands/commands.h"

const command run_command = {
    .name = "run",
    .operands = "ADDRESS -- COMMAND [ARGUMENT...]",
    .min_operands = 2,
    .max_operands = SIZE_MAX,
    .ends_with_command = true,
    .waits_by_default = true,
    .option_groups = OPTIONS_FOR_ASKING | OPTIONS_CREATE | OPTIONS_REPLICAS | OPTIONS_LEASE |
                     OPTIONS_COOLDOWN | OPTIONS_RUN | OPTIONS_WITH_QUEUE | OPTIONS_PROMOTE,
    .run = run_jobs,
    .summary = "run a command for each unseen line, and record it on success",
    .description =
        "Claims each unseen line of standard input, runs COMMAND for it, and records it\n"
        "on exit status 0. After a failure and --cooldown, its next sighting tries again.\n"
        "{} stands for the line, which is otherwise the last argument. No shell reads it.\n"
        "With --queue, takes the lines that 'seen offer' has queued instead, and retries\n"
        "failures by itself. Each job has SEEN_KEY and SEEN_ATTEMPT in its environment.\n",
    .examples = "  dht-sniffer | seen run 'redis://host#crawl' -j 50 -- fetch-metadata {}\n"
                "  seen run pages.seen --job-timeout 30s --cooldown 1h -- wget -q -- {} < urls\n"
                "  seen run 'redis://host#crawl' --queue -j 50 --split -- fetch-metadata {}\n",
};
