/* claim and release: the commands for a program that does the work for each line by itself. A claim
 * takes a lease on a line, `seen add` confirms the line, and a release hands it back. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "commands/commands.h"
#include "pipeline/pipeline.h"

/* ---- seen claim ---- */

static message sum_up_claims(const tally *answers) {
    return message_of("%s claimed, %s seen before, %s held already",
                      format_count(answers->fresh).text, format_count(answers->old).text,
                      format_count(answers->busy + answers->yours).text);
}

static exit_status run_claim(const settings *given) {
    uint64_t random_id = 0;
    if (getentropy(&random_id, sizeof random_id) != 0) {
        say("cannot get random bytes: %s", strerror(errno));
        return EXIT_FAILED;
    }
    message random_name = message_of("%" PRIx64, random_id);
    filter_request claim = {
        .verb = SEEN_VERB_CLAIM, .owner = given->owner, .duration_ms = given->lease_ms};
    if (given->owner == NULL) {
        /* A claim by the same owner extends a lease. With one name for the whole run, every repeat
         * of a line would extend its lease, and a line that keeps coming would never be retried. */
        claim.owner = random_name.text;
        claim.new_owner_per_call = true;
    }
    line_action action = {
        .request = claim, .prints = ANSWER_BIT(SEEN_NEW), .sum_up = sum_up_claims};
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
    .examples = "  seen claim crawl.seen hashes.txt | fetch-metadata | seen add crawl.seen\n"
                "  seen claim 'redis://host#crawl' --owner \"$HOSTNAME\" --lease 10m heard.txt\n",
};

/* ---- seen release ---- */

static message sum_up_releases(const tally *answers) {
    return message_of("%s released, %s not held", format_count(answers->yours).text,
                      format_count(answers->busy).text);
}

static exit_status run_release(const settings *given) {
    if (given->owner == NULL) {
        say("release needs the --owner that was given to claim");
        return EXIT_USAGE;
    }
    filter_request release = {
        .verb = SEEN_VERB_RELEASE, .owner = given->owner, .duration_ms = given->cooldown_ms};
    tally totals = {0};
    line_action action = {.request = release, .sum_up = sum_up_releases, .totals = &totals};
    exit_status result = pipeline_run(given, &action);
    if (totals.busy > 0 && !given->quiet) {
        say("left %s that '%s' does not hold", format_counted(totals.busy, "line").text,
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
