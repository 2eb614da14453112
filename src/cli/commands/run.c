/* The definition and the help of `seen run`. The code that does its work is in the run folder. */
#include "run/run.h"
#include "commands/commands.h"

static const option_group run_options = {
    .heading = "Options",
    .options = OPTIONS(
        {"jobs", "how many jobs to run at once (default 1)"},
        {"job-timeout", "stop a job after this long, and count it as failed"},
        {"stop-timeout", "after SIGTERM, how long the running jobs get to end (default 7s)"},
        {"lease", "how long a line stays claimed if this worker dies (default 5m, or with --queue "
                  "the queue's policy)"},
        {"split",
         "give the job each column of the line as a separate argument, in place of a lone {}"},
        {"delimiter", "the character between columns, for --field and --split; by default --field "
                      "finds it in the input, and --split alone cuts at tabs, or else at spaces"},
        {"quote", "how columns are quoted: double (the default), backslash or none"},
        {"null", NULL_HELP},
        {"queue", "take the lines that 'seen offer' has queued, and read no input"},
        {"save-dir", "where to save lines whose job was not finished or not recorded (default: the "
                     "working folder)"},
        {"quiet", "show no notices and no closing counts, only warnings and errors"},
        {"stats", "show the closing counts even with --quiet"}),
};

static const option_group run_input_options = {
    .heading = "Only for lines from standard input",
    .condition = ONLY_WITHOUT_QUEUE,
    .options = OPTIONS(
        {"cooldown", "after a job fails, let no worker claim its line for this long"},
        {"on-error", "when the store stays unavailable: fail (the default), or go on and treat "
                     "lines as seen (no job starts) or as new (jobs start without a lease)"},
        {"field", FIELD_HELP}, {"json", JSON_INPUT_HELP}, {"trim", TRIM_HELP}, {"memory", NULL}),
};

static const option_group run_queue_options = {
    .heading = "Only with --queue",
    .condition = ONLY_WITH_QUEUE,
    .options = OPTIONS(
        {"attempts",
         "give up on a line after this many failed attempts (default: the queue's policy)"},
        {"backoff", "how long to wait before the first retry; the wait then doubles (default: the "
                    "queue's policy)"},
        {"give-up-on", "give up on a line at once if its job exits with one of these statuses"},
        {"drain", "exit once the queue is empty, instead of waiting for more lines"}),
};

const command run_command = {
    .name = "run",
    .operands = "ADDRESS -- COMMAND [ARGUMENT...]",
    .min_operands = 2,
    .max_operands = SIZE_MAX,
    .ends_with_command = true,
    .waits_by_default = true,
    .option_groups =
        GROUPS(&run_options, &run_input_options, &run_queue_options, &worker_filter_options,
               &parameter_options, &waiting_connection_options),
    .run = run_jobs,
    .summary = "run a command for each unseen line, and record it on success",
    .description = "Claims each unseen line of standard input, runs COMMAND for it, and records\n"
                   "the line if COMMAND exits with status 0. A line whose job failed is tried\n"
                   "again when it next comes. With --queue, it takes the lines that 'seen offer'\n"
                   "has queued instead, and retries failures by itself.\n"
                   "\n"
                   "In the arguments, {} stands for the line. With no {}, the line is the last\n"
                   "argument. No shell reads it. Each job has SEEN_KEY and SEEN_ATTEMPT in its\n"
                   "environment. A missing filter file is created, and an existing filter must\n"
                   "match any parameters that you give.\n"
                   "\n"
                   "A job also fails if it writes to the file that SEEN_FAIL names: a REASON, or\n"
                   "'retry-after DURATION REASON', or 'give-up REASON'.\n"
                   "\n"
                   "At the first SIGTERM no more jobs start, and the running jobs may end. A\n"
                   "second SIGTERM, or SIGINT, stops them.\n",
    .examples = "  dht-sniffer | seen run 'redis://host#crawl' -j 50 -- fetch-metadata {}\n"
                "  seen run pages.seen --job-timeout 30s --cooldown 1h -- wget -q -- {} < urls\n"
                "  seen run 'redis://host#crawl' --queue -j 50 --split -- fetch-metadata {}\n",
};
