/* dedup, add, check and forget: the commands that put lines through a filter. Each says which
 * library call to make and which lines to print, and the pipeline does the rest. */
#include "commands/commands.h"
#include "pipeline/import.h"
#include "pipeline/pipeline.h"

/* ---- seen dedup ---- */

static exit_status run_dedup(const settings *given) {
    line_action action = {.request.verb = SEEN_VERB_ADD, .prints = ANSWER_BIT(SEEN_NEW)};
    return pipeline_run(given, &action);
}

static const option_group dedup_options = {
    .heading = "Options",
    .options = OPTIONS(
        {"on-error", "when the store stays unavailable: fail (the default), or go on and treat "
                     "lines as seen (none is printed) or as new (all are printed)"},
        {"bulk", "use large batches on Redis even when printing into a pipe or to a terminal"},
        {"memory", MEMORY_HELP},
        {"save-dir", "where to save lines that could not be answered or printed (default: the "
                     "working folder)"}),
};

const command dedup_command = {
    .name = "dedup",
    .operands = "ADDRESS [FILE...]",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .waits_by_default = true,
    .option_groups = GROUPS(&dedup_options, &input_options, &worker_filter_options,
                            &parameter_options, &waiting_connection_options, &message_options),
    .run = run_dedup,
    .summary = "print the lines never seen before, and record them",
    .description = "Prints the lines that were never seen before, in input order, and records\n"
                   "them. Of all the workers that share the filter, only one prints a given line.\n"
                   "With no FILE, or for -, it reads standard input. A missing filter file is\n"
                   "created, and an existing filter must match any parameters that you give.\n",
    .examples = "  seen dedup crawl.seen urls.txt > new-urls.txt\n"
                "  seen dedup :memory: --capacity 50M huge.log\n"
                "  dht-sniffer | seen dedup 'redis://host#crawl' | fetch-metadata\n"
                "  dht-sniffer | seen dedup 'redis://host#crawl' --retry-for 5m --on-error new\n",
};

/* ---- seen add ---- */

static exit_status run_add(const settings *given) {
    if (given->from != NULL) {
        return import_members(given);
    }
    line_action action = {.request.verb = SEEN_VERB_ADD};
    return pipeline_run(given, &action);
}

static const option_group add_options = {
    .heading = "Options",
    .options = OPTIONS(
        {"from",
         "read the items from this hash, set or sorted set in Redis, instead of from files"},
        {"on-error", "when the store stays unavailable: fail (the default), or go on "
                     "without recording the lines, and count them as seen or as new"},
        {"memory", MEMORY_HELP},
        {"save-dir",
         "where to save lines that could not be recorded (default: the working folder)"}),
};

const command add_command = {
    .name = "add",
    .operands = "ADDRESS [FILE...]",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .waits_by_default = true,
    .option_groups = GROUPS(&add_options, &input_options, &worker_filter_options,
                            &parameter_options, &waiting_connection_options, &message_options),
    .run = run_add,
    .summary = "record lines, and print nothing",
    .description = "Records lines as seen, and prints nothing. With no FILE, or for -, it reads\n"
                   "standard input. A missing filter file is created, and an existing filter must\n"
                   "match any parameters that you give.\n",
    .examples = "  seen add crawl.seen --type infohash fetched.txt\n"
                "  zcat history.gz | seen add 'redis://host#crawl'\n"
                "  seen add crawl.seen --from 'redis://old-host#fetched'\n",
};

/* ---- seen check ---- */

static exit_status run_check(const settings *given) {
    answer_set wanted = ANSWER_BIT(given->absent ? SEEN_NEW : SEEN_OLD);
    line_action action = {
        .request.verb = SEEN_VERB_CHECK, .prints = given->quiet ? 0 : wanted, .seeks = wanted};
    return pipeline_run(given, &action);
}

static const option_group check_options = {
    .heading = "Options",
    .options =
        OPTIONS({"absent", "print the lines that were not seen, instead"},
                {"quiet", "print no lines, progress or notices; the exit status gives the answer"},
                {"stats", "end with a summary, even if standard error is not a terminal"},
                {"fallback", "count the items of this older filter as seen too"},
                {"on-error", "when the store stays unavailable: fail (the default), or go on and "
                             "treat lines as seen or as new"},
                {"memory", MEMORY_HELP},
                {"save-dir",
                 "where to save lines that could not be answered (default: the working folder)"}),
};

static const option_group expected_parameter_options = {
    .heading = "Making sure that it is the right filter",
    .options = OPTIONS({"capacity", "fail unless the filter has this capacity"},
                       {"error-rate", "fail unless it has this error rate"},
                       {"type", "fail unless it has this type: text or infohash"},
                       {"grow", "fail unless it was created to grow"},
                       {"window", "fail unless it has this window"},
                       {"max-size", "fail unless it has this bound on its size"},
                       {"mirrored", "fail unless it is mirrored"}),
};

const command check_command = {
    .name = "check",
    .operands = "ADDRESS [FILE...]",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .waits_by_default = true,
    .option_groups = GROUPS(&check_options, &input_options, &expected_parameter_options,
                            &waiting_connection_options),
    .run = run_check,
    .summary = "print the lines already seen, and record nothing",
    .description = "Prints the lines that were seen before, and records nothing. With no FILE, or\n"
                   "for -, it reads standard input. As with grep, the exit status is 1 if no line\n"
                   "was selected.\n",
    .examples = "  seen check --absent crawl.seen wanted.txt\n"
                "  echo \"$url\" | seen check -q 'redis://host#crawl' && echo known\n",
};

/* ---- seen forget ---- */

static message sum_up_forgets(const tally *answers) {
    message counts = message_of("%s forgotten, %s not there", format_count(answers->old).text,
                                format_count(answers->fresh).text);
    if (answers->busy == 0) {
        return counts;
    }
    return message_of("%s, %s still seen", counts.text, format_count(answers->busy).text);
}

static exit_status run_forget(const settings *given) {
    /* The command prints no lines, so only its summary shows that they matched nothing. */
    settings with_summary = *given;
    with_summary.stats |= !given->quiet;
    tally totals = {0};
    line_action action = {
        .request.verb = SEEN_VERB_FORGET, .sum_up = sum_up_forgets, .totals = &totals};
    exit_status result = pipeline_run(&with_summary, &action);
    if (totals.busy > 0) {
        say("could not forget %s; 'seen check' on the same input prints what is still seen",
            format_counted(totals.busy, "line").text);
    }
    return result;
}

static const option_group forget_options = {
    .heading = "Options",
    .options = OPTIONS(
        {"fallback", "the filter's fallback, if that is elsewhere; its items stay seen"},
        {"wait-replicas",
         "count a line as forgotten only once this many replicas of Redis know it"},
        {"memory", "the most memory to use for large batches (default 512MiB)"},
        {"save-dir", "where to save lines that got no answer (default: the working folder)"},
        {"stats", "end with the summary even with --quiet"},
        {"quiet", "show no progress, no notices and no summary, only warnings and errors"}),
};

const command forget_command = {
    .name = "forget",
    .operands = "ADDRESS [FILE...]",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .waits_by_default = true,
    .option_groups = GROUPS(&forget_options, &input_options, &waiting_connection_options),
    .run = run_forget,
    .summary = "make lines new again, in a mirrored filter",
    .description =
        "Makes lines new again for every worker, and says how many were there. With no\n"
        "FILE, or for -, it reads standard input. Only a filter that was created with\n"
        "--mirrored can forget.\n"
        "\n"
        "The filter keeps a short fingerprint of each item, so any other item with the\n"
        "same fingerprint becomes new again too. For each line, that is about as likely\n"
        "as a false positive, even if the line itself was never recorded.\n"
        "\n"
        "A line stays seen if the filter's fallback has it, or a Bloom filter that was\n"
        "copied or merged into it. Such lines are reported, and the exit status is then 3.\n",
    .examples = "  seen forget crawl.seen stale-urls.txt\n"
                "  echo \"$url\" | seen forget 'redis://host#crawl'\n",
};
