/* This file scans the source, which is the Redis key that --from names, and adds its members to the
 * filter in batches.
 *
 * After an early end the source still has every member, and the import can be run again. So there
 * is no journal, nothing is spilled, and a signal simply ends the process. */
#include "pipeline/import.h"

#include <string.h>
#include <sys/param.h>

#include "input/rejects.h"
#include "pipeline/caller.h"
#include "pipeline/progress.h"

enum {
    QUOTED_SIZE = 60 /* a message quotes at most this much of a member */
};

typedef struct importer {
    caller caller;
    batch members;         /* it has keys and answers, but no rows */
    size_t text_size;      /* the bytes of the batch's text that the members take */
    uint64_t members_done; /* the members that came before this batch */
    message source_name;
    outage source_outage;
    rejects rejects;
    progress progress;
    exit_status result; /* the import stops once this is not EXIT_DONE */
} importer;

/* A member's position in a scan means little to the user, so the message quotes the member. */
static void reject_member(importer *self, seen_item member, size_t index, const char *reason) {
    message said = message_of("%s: '%.*s'", reason, (int)MIN(member.size, QUOTED_SIZE),
                              (const char *)member.data);
    reject_line(&self->rejects, (position){self->source_name.text, self->members_done + index + 1},
                said.text);
}

static void add_batch(importer *self) {
    batch *members = &self->members;
    if (!caller_ask(&self->caller, &(filter_request){.verb = SEEN_VERB_ADD}, members)) {
        self->result = EXIT_FAILED;
    }
    if ((progress_count(&self->progress, members) & ANSWER_BIT(SEEN_INVALID)) != 0) {
        for (size_t i = 0; self->result == EXIT_DONE && i < members->count; i++) {
            if (members->answers[i] == SEEN_INVALID) {
                reject_member(self, members->keys[i], i,
                              why_refused(members->keys[i], self->caller.target.info.type));
            }
        }
    }
    cli_filter_refresh(&self->caller.target);
    self->members_done += members->count;
    members->count = 0;
    self->text_size = 0;
}

static bool is_batch_full(importer *self) {
    batch *members = &self->members;
    if (members->policy.budget > 0) { /* a large batch */
        return !batch_has_room(members, self->text_size, 0);
    }
    return members->count == members->policy.max_lines || self->text_size >= READ_SIZE;
}

/* Copies a member into the batch, and adds the batch to the filter if it is then full. */
static void copy_member(importer *self, seen_item member) {
    batch *members = &self->members;
    if (member.size > MAX_LINE_SIZE) {
        reject_member(self, member, members->count, "the member is longer than 16 MiB");
        return;
    }
    members->keys[members->count++] =
        (seen_item){memcpy(members->text + self->text_size, member.data, member.size), member.size};
    self->text_size += member.size;
    if (is_batch_full(self)) {
        add_batch(self);
    }
}

/* seen_scan calls this with each page of members, and stops if it returns nonzero. The filter is
 * opened only at the first page, so that a mistyped source creates no filter. */
static int take_page(void *context, const seen_item *items, size_t count) {
    importer *self = context;
    self->source_outage.reached = true;
    if (self->caller.target.filter == NULL) {
        self->result = caller_open(&self->caller);
    }
    for (size_t i = 0; i < count && self->result == EXIT_DONE; i++) {
        copy_member(self, items[i]);
    }
    progress_draw_scan(&self->progress, self->members_done + self->members.count);
    return self->result != EXIT_DONE;
}

/* Scans the whole source, and starts again after an outage. The source does not get the password
 * from --password-file, which is for the filter's server. */
static void scan_source(importer *self, const settings *given) {
    seen_options options = {.size = sizeof options, .timeout_ms = given->filter.timeout_ms};
    seen_status status = SEEN_OK;
    do {
        status = seen_scan(given->from, &options, take_page, self);
    } while (self->result == EXIT_DONE && outage_should_retry(&self->source_outage, given, status));
    if (self->result != EXIT_DONE) {
        return;
    }
    if (status != SEEN_OK) {
        say("--from: %s", seen_last_error());
        self->result = status == SEEN_ERR_ARGUMENT ? EXIT_USAGE : EXIT_FAILED;
    } else if (self->members.count > 0) {
        add_batch(self);
    }
}

/* Returns false, after a message, if an option does not go with --from. */
static bool check_options(const settings *given) {
    if (given->operand_count > 1 || given->fields.count > 0 || given->trim ||
        given->line_end != '\n' || given->on_error != SEEN_SKIPPED) {
        say("--from goes with no FILE, --field, --trim, -0 or --on-error");
        return false;
    }
    if (given->filter.fallback != NULL && (given->filter.flags & SEEN_PROMOTE) == 0) {
        say("--from with --fallback needs --promote, or it would leave out all that the old filter "
            "knows");
        return false;
    }
    return true;
}

exit_status import_members(const settings *given) {
    if (!check_options(given)) {
        return EXIT_USAGE;
    }
    importer self = {.caller.target = cli_filter_for_worker(given, given->operands[0]),
                     .source_name = redacted(given->from),
                     .progress = progress_start(given, false),
                     .result = EXIT_FAILED};
    self.caller.target.asks_items = true;
    seen_status status = cli_filter_connect(&self.caller.target);
    if (status != SEEN_OK) {
        return say_failure(status);
    }
    bool is_in_redis = cli_filter_place_is(&self.caller.target, SEEN_PLACE_REDIS);
    if (batch_init(&self.members, batch_policy_for(is_in_redis, false, given->memory))) {
        self.result = EXIT_DONE;
        scan_source(&self, given);
    }
    if (self.caller.target.filter != NULL) {
        if (self.result != EXIT_DONE) {
            say("the import is not complete; it is safe to run it again");
        }
        rejects_report(&self.rejects);
        progress_finish(&self.progress, NULL, self.rejects.count);
    }
    caller_close(&self.caller, self.result);
    batch_free(&self.members);
    bool flawed = self.rejects.count > 0 || cli_filter_has_suspect_answers(&self.caller.target);
    return self.result == EXIT_DONE && flawed ? EXIT_IMPERFECT : self.result;
}
