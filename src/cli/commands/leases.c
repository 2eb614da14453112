/* claim and release: the commands for a program that does the work for each line by itself. A claim
 * takes a lease on a line, `seen add` confirms the line, and a release hands it back. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "commands/commands.h"
#include "pipeline/pipeline.h"

/* ---- seen claim ---- */

typedef struct claim_context {
    const settings *settings;
    /* Without --owner, these two make up an owner's name for each batch. */
    uint64_t random_id;
    uint64_t batches;
} claim_context;

static seen_status claim_batch(void *context, seen_filter *filter, const batch *lines) {
    claim_context *claims = context;
    /* A claim by the same owner extends a lease. With one made-up name for the whole run, every
     * repeat of a line would extend its lease, and a line that keeps coming would never
     * be retried. */
    message made_up = message_of("%" PRIx64 "-%" PRIu64, claims->random_id, claims->batches++);
    const char *owner = claims->settings->owner != NULL ? claims->settings->owner : made_up.text;
    return seen_claim(filter, lines->keys, lines->count, owner, claims->settings->lease_ms,
                      lines->answers);
}

static message sum_up_claims(const tally *answers) {
    return message_of("%s claimed, %s seen before, %s held already",
                      format_count(answers->fresh).text, format_count(answers->old).text,
                      format_count(answers->busy + answers->yours).text);
}

static exit_status run_claim(const settings *given) {
    claim_context claims = {.settings = given};
    if (getentropy(&claims.random_id, sizeof claims.random_id) != 0) {
        say("cannot get random bytes: %s", strerror(errno));
        return EXIT_FAILED;
    }
    line_action action = {.ask = claim_batch,
                          .context = &claims,
                          .records = true,
                          .leases = true,
                          .prints = ANSWER_BIT(SEEN_NEW),
                          .sum_up = sum_up_claims};
    return pipeline_run(given, &action);
}

static const option_group claim_options = {
    .heading = "Options",
    .options =
        OPTIONS({"owner", "the name to hold the leases under; give each worker a different name"},
                {"lease", "how long a line stays claimed (default 5m)"},
                {"on-error",
                 "when the store stays unavailable: fail (the default), or go on and treat lines "
                 "as seen (none is printed) or as new (all are printed, without a lease)"},
                {"memory", MEMORY_HELP},
                {"save-dir", "where to save lines that could not be answered or printed (default: "
                             "the working folder)"}),
};

const command claim_command = {
    .name = "claim",
    .operands = "ADDRESS [FILE...]",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .waits_by_default = true,
    .option_groups = GROUPS(&claim_options, &input_options, &worker_filter_options,
                            &parameter_options, &waiting_connection_options, &message_options),
    .run = run_claim,
    .summary = "lease the unseen lines that no one holds, and print them",
    .description =
        "Takes a lease on each unseen line that no other worker holds, and prints the\n"
        "line. When its work is done, confirm the line with 'seen add', or hand it back\n"
        "with 'seen release'. A lease that runs out frees its line. A later claim by\n"
        "the same --owner extends the lease, and prints the line again.\n"
        "\n"
        "With no FILE, or for -, it reads standard input. A missing filter file is\n"
        "created, and an existing filter must match any parameters that you give.\n",
    .examples = "  seen claim crawl.seen urls.txt | fetch-all | seen add crawl.seen\n"
                "  seen claim 'redis://host#crawl' --owner \"$HOSTNAME\" --lease 10m heard.txt\n",
};

/* ---- seen release ---- */

typedef struct release_context {
    const settings *settings;
    uint64_t not_held; /* the lines that the owner does not hold, and so could not release */
} release_context;

static seen_status release_batch(void *context, seen_filter *filter, const batch *lines) {
    release_context *releases = context;
    seen_status status = seen_release(filter, lines->keys, lines->count, releases->settings->owner,
                                      releases->settings->cooldown_ms, lines->answers);
    for (size_t i = 0; i < lines->count; i++) {
        if (lines->answers[i] == SEEN_BUSY) {
            releases->not_held++;
        }
    }
    return status;
}

static message sum_up_releases(const tally *answers) {
    return message_of("%s released, %s not held", format_count(answers->yours).text,
                      format_count(answers->busy).text);
}

static exit_status run_release(const settings *given) {
    if (given->owner == NULL) {
        say("release needs the --owner that was given to claim");
        return EXIT_USAGE;
    }
    release_context releases = {.settings = given};
    line_action action = {.ask = release_batch,
                          .context = &releases,
                          .records = true,
                          .leases = true,
                          .never_creates = true,
                          .never_looks = true,
                          .sum_up = sum_up_releases};
    exit_status result = pipeline_run(given, &action);
    if (releases.not_held > 0 && !given->quiet) {
        say("left %s that '%s' does not hold", format_counted(releases.not_held, "line").text,
            given->owner);
    }
    return result;
}

static const option_group release_options = {
    .heading = "Options",
    .options = OPTIONS(
        {"owner", "the name that the lines were claimed under (required)"},
        {"cooldown", "let no worker claim the lines again for this long"}, {"memory", MEMORY_HELP},
        {"save-dir",
         "where to save lines that could not be released (default: the working folder)"}),
};

const command release_command = {
    .name = "release",
    .operands = "ADDRESS [FILE...]",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .waits_by_default = true,
    .option_groups =
        GROUPS(&release_options, &input_options, &waiting_connection_options, &message_options),
    .run = run_release,
    .summary = "hand claimed lines back",
    .description =
        "Hands back the lines that --owner has claimed, so that any worker can claim\n"
        "them again. Lines that it does not hold are left as they are. With no FILE, or\n"
        "for -, it reads standard input.\n",
    .examples = "  seen release crawl.seen --owner \"$HOSTNAME\" unfinished.txt\n"
                "  seen release 'redis://host#crawl' --owner w1 --cooldown 1h failed.txt\n",
};
