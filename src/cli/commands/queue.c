/* offer and queue: the commands that fill the queue and look at it. `seen run --queue`
 * empties it. */
#include <stdio.h>
#include <sys/param.h>

#include "base/filter.h"
#include "base/json.h"
#include "base/signals.h"
#include "commands/commands.h"
#include "pipeline/pipeline.h"

/* ---- seen offer ---- */

static message sum_up_offers(const tally *answers) {
    return message_of("%s queued, %s in the queue already, %s seen before",
                      format_count(answers->fresh).text, format_count(answers->busy).text,
                      format_count(answers->old).text);
}

static exit_status run_offer(const settings *given) {
    seen_terms policy = {.size = sizeof policy, .max_waiting = given->max_waiting};
    line_action action = {.request = {.verb = SEEN_VERB_OFFER, .terms = policy},
                          .sum_up = sum_up_offers};
    return pipeline_run(given, &action);
}

static const option_group offer_options = {
    .heading = "Options",
    .options = OPTIONS(
        {"max-waiting", "the most entries that the queue may hold (default 1M)"},
        {"on-error", "when the store stays unavailable: fail (the default), or go on, and either "
                     "drop the lines (seen) or save them to a file (new)"},
        {"save-dir", "where to save lines that could not be queued (default: the working folder)"},
        {"memory", NULL}),
};

const command offer_command = {
    .name = "offer",
    .operands = "ADDRESS [FILE...]",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .waits_by_default = true,
    .option_groups = GROUPS(&offer_options, &input_options, &worker_filter_options,
                            &parameter_options, &waiting_connection_options, &message_options),
    .run = run_offer,
    .summary = "queue the unseen lines, for 'run --queue' to try and retry",
    .description = "Queues the unseen lines, of up to 4 KiB each, for 'seen run --queue'. A key\n"
                   "has one entry in the queue however often it comes, and that entry keeps the\n"
                   "last four distinct lines. With no FILE, or for -, it reads standard input. A\n"
                   "missing filter file is created, and an existing filter must match any\n"
                   "parameters that you give.\n",
    .examples = "  seen offer pages.seen urls.txt\n"
                "  dht-sniffer | seen offer 'redis://host#crawl' --field 1 --delimiter ' '\n",
};

/* ---- seen queue ---- */

/* Prints a page of given-up lines. main() notices if a write has failed. */
static int print_lines(void *line_end, const seen_item *lines, size_t count) {
    for (size_t i = 0; i < count; i++) {
        (void)fwrite(lines[i].data, 1, lines[i].size, stdout);
        putchar(*(const char *)line_end);
    }
    return 0;
}

static void print_json(const seen_queue_info *info) {
    json out = {0};
    json_open(&out, NULL, '{');
    json_integer(&out, "waiting", info->waiting);
    json_integer(&out, "delayed", info->delayed);
    json_integer(&out, "running", info->running);
    json_integer(&out, "given_up", info->given_up);
    json_integer(&out, "unrecorded", info->unrecorded);
    /* 0 is written as null, so an entry that has only just become due counts as 1 ms. */
    json_integer_or_null(&out, "oldest_due_ms", info->waiting > 0 ? MAX(info->oldest_ms, 1) : 0);
    json_close(&out, '}');
}

static void print_text(const seen_queue_info *info) {
    printf("waiting     %s\n", format_count(info->waiting).text);
    printf("delayed     %s\n", format_count(info->delayed).text);
    printf("running     %s\n", format_count(info->running).text);
    printf("given up    %s\n", format_count(info->given_up).text);
    if (info->unrecorded > 0) {
        printf("unrecorded  %s\n", format_count(info->unrecorded).text);
    }
    if (info->waiting > 0) {
        printf("oldest due  %s ago\n", format_duration(info->oldest_ms / 1000 * 1000).text);
    }
}

static exit_status show_queue(cli_filter *target) {
    const settings *given = target->settings;
    char line_end = given->line_end;
    seen_page_fn each_page = given->given_up ? print_lines : NULL;
    seen_queue_info info = {.size = sizeof info};
    seen_status status = SEEN_OK;
    do {
        status = UNSUSPENDED(seen_inspect_queue(target->filter, &info, each_page, &line_end));
    } while (outage_should_retry(&target->outage, given, status));
    if (status != SEEN_OK) {
        return say_failure(status);
    }
    if (given->json) {
        print_json(&info);
    } else if (!given->given_up) {
        print_text(&info);
    }
    return EXIT_DONE;
}

static exit_status run_queue(const settings *given) {
    if (given->given_up && given->json) {
        say("--given-up prints lines and --json counts, so give only one of them");
        return EXIT_USAGE;
    }
    if (!given->given_up && given->line_end != '\n') {
        say("--null needs --given-up, which prints the lines");
        return EXIT_USAGE;
    }
    cli_filter target = cli_filter_at(given, given->operands[0], SEEN_READ_ONLY);
    exit_status result = cli_filter_require(&target);
    if (result == EXIT_DONE) {
        result = show_queue(&target);
    }
    cli_filter_close(&target);
    return result;
}

static const option_group queue_options = {
    .heading = "Options",
    .options = OPTIONS(
        {"json", "print the counts as one JSON object"},
        {"given-up", "print the last 10,000 lines that were given up, instead of the counts"},
        {"null", "with --given-up, end each line with a NUL byte instead of a newline"}),
};

const command queue_command = {
    .name = "queue",
    .operands = "ADDRESS",
    .min_operands = 1,
    .max_operands = 1,
    .option_groups = GROUPS(&queue_options, &connection_options),
    .run = run_queue,
    .summary = "count what is waiting, delayed, running and given up",
    .description = "Counts the entries of a filter's queue that are waiting, delayed, running and\n"
                   "given up, and shows how long the oldest waiting entry has been due.\n",
    .examples = "  seen queue 'redis://host#crawl' --json\n"
                "  seen queue pages.seen --given-up | seen offer pages.seen\n",
};
