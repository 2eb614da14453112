/* offer, queue and queue set: the commands that fill the queue, count it and set its policy.
 * entries.c has the commands for single entries, and `seen run --queue` does the entries' work. */
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/filter.h"
#include "base/json.h"
#include "base/signals.h"
#include "commands/commands.h"
#include "pipeline/pipeline.h"

/* ---- seen offer ---- */

static message sum_up_offers(const tally *answers) {
    message drops = {{0}};
    if (answers->dropped > 0) {
        drops = message_of(", %s dropped from the full queue meanwhile",
                           format_entries(answers->dropped).text);
    }
    return message_of("%s queued, %s in the queue already, %s seen before%s",
                      format_count(answers->fresh).text, format_count(answers->busy).text,
                      format_count(answers->old).text, drops.text);
}

static exit_status run_offer(const settings *given) {
    seen_terms terms = given_policy(given);
    terms.priority = given->priority;
    terms.delay_ms = given->delay_ms;
    terms.flags = given->force ? SEEN_FORCE : 0;
    line_action action = {.request = {.verb = SEEN_VERB_OFFER, .terms = terms},
                          .sum_up = sum_up_offers};
    return pipeline_run(given, &action);
}

static const option_group offer_options = {
    .heading = "Options",
    .options = OPTIONS(
        {"priority",
         "lines with a higher priority are taken first; it may be negative (default 0)"},
        {"delay", "let no worker take a new entry for this long"},
        {"force", "queue a line even if it is seen, or was given up within the last day"},
        {"max-waiting", "use this bound instead of the stored one; a hottest queue then drops "
                        "entries to keep to it, even those that others offered"},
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
    .description = "Queues the unseen lines, of up to 256 KiB each, for 'seen run --queue'. A key\n"
                   "has one entry in the queue however often it comes, and that entry keeps the\n"
                   "last four distinct lines. If the queue is full, the command waits for workers\n"
                   "to make room; 'seen queue set' can lift the bound, or have the queue drop its\n"
                   "coldest entries instead. A job of 'seen run --queue' never waits for room in\n"
                   "its own queue.\n"
                   "\n"
                   "With no FILE, or for -, it reads standard input. A missing filter file is\n"
                   "created, and an existing filter must match any parameters that you give.\n",
    .examples = "  seen offer pages.seen urls.txt\n"
                "  seen offer pages.seen --force --priority 10 front-pages.txt\n"
                "  dht-sniffer --peers | seen offer crawl.seen --field 1 --delimiter ' '\n",
};

/* ---- Printing a policy ---- */

static void print_row(const char *label, const char *value) {
    printf("%-12s%s\n", label, value);
}

static void print_policy(const seen_terms *policy) {
    bool has_bound = policy->max_waiting != SEEN_NO_BOUND;
    print_row("order", order_name(policy->order));
    print_row("max waiting", has_bound ? format_count(policy->max_waiting).text : "none");
    print_row("attempts", format_count(policy->attempts).text);
    print_row("backoff", format_duration(policy->backoff_ms).text);
    print_row("lease", format_duration(policy->lease_ms).text);
}

static void write_json_policy(json *out, const char *key, const seen_terms *policy) {
    bool has_bound = policy->max_waiting != SEEN_NO_BOUND;
    json_open(out, key, '{');
    json_string(out, "order", order_name(policy->order));
    json_integer_or_null(out, "max_waiting", has_bound ? policy->max_waiting : 0);
    json_integer(out, "attempts", policy->attempts);
    json_integer(out, "backoff_ms", policy->backoff_ms);
    json_integer(out, "lease_ms", policy->lease_ms);
    json_close(out, '}');
}

/* ---- seen queue ---- */

/* Prints a page of given-up lines, which only a terminal gets with escapes. main() notices if a
 * write has failed. */
static int print_lines(void *line_end, const seen_item *lines, size_t count) {
    bool escapes = isatty(STDOUT_FILENO);
    for (size_t i = 0; i < count; i++) {
        if (escapes) {
            print_escaped(lines[i]);
        } else {
            (void)fwrite(lines[i].data, 1, lines[i].size, stdout);
        }
        putchar(*(const char *)line_end);
    }
    return 0;
}

static void print_json(const seen_queue_info *info, const seen_terms *policy) {
    json out = {0};
    json_open(&out, NULL, '{');
    json_integer(&out, "waiting", info->waiting);
    json_integer(&out, "delayed", info->delayed);
    json_integer(&out, "running", info->running);
    json_integer(&out, "given_up", info->given_up);
    json_integer(&out, "unrecorded", info->unrecorded);
    /* 0 is written as null, so an entry that has only just become due counts as 1 ms. */
    json_integer_or_null(&out, "oldest_due_ms", info->waiting > 0 ? MAX(info->oldest_ms, 1) : 0);
    json_integer(&out, "offered", info->offered);
    json_integer(&out, "refused", info->refused);
    json_integer(&out, "dropped", info->dropped);
    json_integer(&out, "done", info->done);
    json_integer(&out, "failed", info->failed);
    json_integer(&out, "idle_ms", info->idle_ms);
    json_integer_or_null(&out, "bytes", info->bytes);
    write_json_policy(&out, "policy", policy);
    json_close(&out, '}');
}

static void print_text(const seen_queue_info *info, const seen_terms *policy) {
    print_row("waiting", format_count(info->waiting).text);
    print_row("delayed", format_count(info->delayed).text);
    print_row("running", format_count(info->running).text);
    if (info->unrecorded > 0) {
        print_row("unrecorded", format_count(info->unrecorded).text);
    }
    if (info->waiting > 0) {
        print_row("oldest due", message_of("%s ago", format_age(info->oldest_ms).text).text);
    }
    if (info->bytes > 0) {
        print_row("size", format_size(info->bytes).text);
    }
    putchar('\n');
    print_row("offered", format_count(info->offered).text);
    print_row("refused", format_count(info->refused).text);
    print_row("dropped", format_count(info->dropped).text);
    print_row("done", format_count(info->done).text);
    print_row("failed", format_count(info->failed).text);
    print_row("given up", format_count(info->given_up).text);
    putchar('\n');
    print_policy(policy);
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
    seen_terms policy = {.size = sizeof policy};
    if (status == SEEN_OK) {
        status = seen_get_queue_policy(target->filter, &policy);
    }
    if (status != SEEN_OK) {
        return say_failure(status);
    }
    if (given->json) {
        print_json(&info, &policy);
    } else if (!given->given_up) {
        print_text(&info, &policy);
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
        {"json", "print the counts and the policy as one JSON object"},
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
    .summary = "count the queue's entries, and show its policy",
    .description =
        "Counts the entries of a filter's queue that are waiting, delayed and running,\n"
        "and shows how long the oldest waiting entry has been due. The other counts are\n"
        "totals for all workers since the last clear. The queue's policy comes last.\n"
        "\n"
        "To change the policy, use 'seen queue set'. For single entries, use\n"
        "'seen queue list', 'seen queue retry', 'seen queue remove' and\n"
        "'seen queue empty'. Each has its own help.\n",
    .examples = "  seen queue 'redis://host#crawl' --json\n"
                "  seen queue retry pages.seen\n",
};

/* ---- seen queue set ---- */

static exit_status store_policy(cli_filter *target, const seen_terms *changes) {
    seen_status status = SEEN_OK;
    do {
        status = UNSUSPENDED(seen_set_queue_policy(target->filter, changes));
    } while (outage_should_retry(&target->outage, target->settings, status));
    seen_terms policy = {.size = sizeof policy};
    if (status == SEEN_OK) {
        status = seen_get_queue_policy(target->filter, &policy);
    }
    if (status != SEEN_OK) {
        return say_failure(status);
    }
    if (target->settings->json) {
        write_json_policy(&(json){0}, NULL, &policy);
    } else if (!target->settings->quiet) {
        print_policy(&policy);
    }
    return EXIT_DONE;
}

static exit_status run_queue_set(const settings *given) {
    seen_terms changes = given_policy(given);
    if (changes.order == 0 && changes.max_waiting == 0 && changes.attempts == 0 &&
        changes.backoff_ms == 0 && changes.lease_ms == 0) {
        say("give --order, --max-waiting, --attempts, --backoff or --lease; 'seen queue' shows the "
            "present policy");
        return EXIT_USAGE;
    }
    cli_filter target = cli_filter_for_worker(given, given->operands[0]);
    exit_status result = cli_filter_require(&target);
    if (result == EXIT_DONE) {
        result = store_policy(&target, &changes);
    }
    cli_filter_close(&target);
    return result;
}

static const option_group policy_options = {
    .heading = "The policy",
    .options = OPTIONS(
        {"order", "oldest (at first): a full queue makes offers wait; or hottest: what was offered "
                  "lately and often comes first, and a full queue drops its coldest entry"},
        {"max-waiting", "the most unfinished entries that the queue may hold (at first 1M)"},
        {"attempts", "give up on an entry after this many failed attempts (at first 5)"},
        {"backoff", "how long to wait before the first retry; the wait then doubles (at first 1m)"},
        {"lease", "how long a task stays with a worker that has died (at first 5m)"}),
};

static const option_group set_options = {
    .heading = "Options",
    .options = OPTIONS({"json", "print the policy as one JSON object"},
                       {"quiet", "do not print the policy, or say that the filter was created"},
                       {"create", CREATE_HELP}),
};

const command queue_set_command = {
    .name = "queue set",
    .operands = "ADDRESS",
    .min_operands = 1,
    .max_operands = 1,
    .option_groups = GROUPS(&policy_options, &set_options, &parameter_options, &connection_options),
    .run = run_queue_set,
    .summary = "store the queue's order, bound, attempts, back-off and lease",
    .description =
        "Stores the parts of a queue's policy that you give, and prints the whole policy.\n"
        "Running workers go by it at once, except where their own options say otherwise.\n"
        "A missing filter file is created, and an existing filter must match any\n"
        "parameters that you give.\n",
    .examples = "  seen queue set 'redis://host#crawl' --order hottest --max-waiting 100k\n"
                "  seen queue set pages.seen --max-waiting none --attempts 3 --backoff 10m\n",
};
