/* claim and release: leases, for workers that do the rest of the loop themselves. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "args/options.h"
#include "commands/commands.h"
#include "pipeline/pipeline.h"

typedef struct lease_terms {
    const char *owner;
    uint64_t duration_ms;
    uint64_t nonce;
    uint64_t batches;
    uint64_t refused; /* lines that were not the owner's to release */
} lease_terms;

static seen_status claim_batch(void *context, seen_filter *filter, const batch *lines) {
    lease_terms *terms = context;
    /* With no --owner each batch has its own. Else every repeat would extend its line's lease, and
     * a line that keeps coming would never be tried again. */
    message nameless = message_of("%" PRIx64 "-%" PRIu64, terms->nonce, terms->batches++);
    const char *owner = terms->owner != NULL ? terms->owner : nameless.text;
    return seen_claim(filter, lines->keys, lines->count, owner, terms->duration_ms, lines->answers);
}

static seen_status release_batch(void *context, seen_filter *filter, const batch *lines) {
    lease_terms *terms = context;
    seen_status status = seen_release(filter, lines->keys, lines->count, terms->owner,
                                      terms->duration_ms, lines->answers);
    for (size_t i = 0; i < lines->count; i++) {
        terms->refused += lines->answers[i] == SEEN_BUSY;
    }
    return status;
}

static message sum_up_claims(const tally *answers) {
    return message_of("%s claimed, %s seen before, %s held already",
                      format_count(answers->fresh).text, format_count(answers->old).text,
                      format_count(answers->busy + answers->yours).text);
}

static message sum_up_releases(const tally *answers) {
    return message_of("%s released, %s not held", format_count(answers->yours).text,
                      format_count(answers->busy).text);
}

static exit_status run_claim(const settings *given) {
    lease_terms terms = {.owner = given->owner, .duration_ms = given->lease_ms};
    if (getentropy(&terms.nonce, sizeof terms.nonce) != 0) {
        say("cannot get random bytes: %s", strerror(errno));
        return EXIT_FAILED;
    }
    line_action action = {.ask = claim_batch,
                          .context = &terms,
                          .records = true,
                          .leases = true,
                          .prints = ANSWER_BIT(SEEN_NEW),
                          .sum_up = sum_up_claims};
    return pipeline_run(given, &action);
}

static exit_status run_release(const settings *given) {
    if (given->owner == NULL) {
        say("release needs the --owner that was given to claim");
        return EXIT_USAGE;
    }
    lease_terms terms = {.owner = given->owner, .duration_ms = given->cooldown_ms};
    line_action action = {.ask = release_batch,
                          .context = &terms,
                          .records = true,
                          .leases = true,
                          .never_creates = true,
                          .never_looks = true,
                          .sum_up = sum_up_releases};
    exit_status result = pipeline_run(given, &action);
    if (terms.refused > 0 && !given->quiet) {
        say("left %s that '%s' does not hold", format_counted(terms.refused, "line").text,
            given->owner);
    }
    return result;
}

const command claim_command = {
    .name = "claim",
    .operands = "ADDRESS [FILE...]",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .waits_by_default = true,
    .option_groups = OPTIONS_FOR_ASKING | OPTIONS_CREATE | OPTIONS_REPLICAS | OPTIONS_OWNER |
                     OPTIONS_LEASE | OPTIONS_PROMOTE,
    .run = run_claim,
    .summary = "lease the unseen lines that no one holds, and print them",
    .description = "Leases the unseen lines that no one else holds, and prints them. Confirm each\n"
                   "with 'seen add', or hand it back with 'seen release'; a lease that runs out\n"
                   "frees its line. A later claim by the same --owner extends, and prints again.\n",
    .examples = "  seen claim crawl.seen urls.txt | fetch-all | seen add crawl.seen\n"
                "  seen claim 'redis://host#crawl' --owner \"$HOSTNAME\" --lease 10m heard.txt\n",
};

const command release_command = {
    .name = "release",
    .operands = "ADDRESS [FILE...]",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .waits_by_default = true,
    .option_groups = OPTIONS_FOR_READING | OPTIONS_OWNER | OPTIONS_COOLDOWN,
    .run = run_release,
    .summary = "hand claimed lines back",
    .description = "Hands back the lines that --owner holds, at once or after --cooldown. Lines\n"
                   "that it does not hold are left as they are.\n",
    .examples = "  seen release crawl.seen --owner \"$HOSTNAME\" unfinished.txt\n"
                "  seen release 'redis://host#crawl' --owner w1 --cooldown 1h failed.txt\n",
};
