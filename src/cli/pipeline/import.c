/* The source still has all that an early end leaves out, so nothing is saved, and a signal simply
 * ends the process. */
#include "pipeline/import.h"

#include <string.h>
#include <sys/param.h>

#include "input/rejects.h"
#include "pipeline/asker.h"

enum {
    QUOTED_SIZE = 60
};

typedef struct importer {
    asker asker;
    batch members;
    size_t text_size;
    uint64_t count; /* of the members before this batch */
    message origin;
    outage origin_outage;
    rejects rejects;
    progress progress;
    exit_status failure;
} importer;

/* A member's place in a scan means little, so the message quotes it. */
static void reject_member(importer *self, seen_item member, size_t index, const char *reason) {
    message said = message_of("%s: '%.*s'", reason, (int)MIN(member.size, QUOTED_SIZE),
                              (const char *)member.data);
    reject_line(&self->rejects, (position){self->origin.text, self->count + index + 1}, said.text);
}

static void record_batch(importer *self) {
    batch *members = &self->members;
    if (!asker_ask(&self->asker, members)) {
        self->failure = EXIT_FAILED;
    }
    if ((progress_count(&self->progress, members) & ANSWER_BIT(SEEN_INVALID)) != 0) {
        for (size_t i = 0; self->failure == EXIT_DONE && i < members->count; i++) {
            if (members->answers[i] == SEEN_INVALID) {
                reject_member(self, members->keys[i], i,
                              why_refused(members->keys[i], self->asker.target.info.type));
            }
        }
    }
    cli_filter_refresh(&self->asker.target);
    self->count += members->count;
    members->count = 0;
    self->text_size = 0;
}

static bool is_full(importer *self) {
    batch *members = &self->members;
    return members->policy.budget > 0
               ? !batch_has_room(members, self->text_size, 0)
               : members->count == members->policy.max_lines || self->text_size >= READ_SIZE;
}

static void gather(importer *self, seen_item member) {
    batch *members = &self->members;
    if (member.size > MAX_LINE_SIZE) {
        reject_member(self, member, members->count, "the member is longer than 16 MiB");
        return;
    }
    members->keys[members->count++] =
        (seen_item){memcpy(members->text + self->text_size, member.data, member.size), member.size};
    self->text_size += member.size;
    if (is_full(self)) {
        record_batch(self);
    }
}

/* The filter is opened only now, so that a mistyped source creates nothing. */
static int take_page(void *context, const seen_item *items, size_t count) {
    importer *self = context;
    self->origin_outage.reached = true;
    if (self->asker.target.filter == NULL) {
        self->failure = asker_start(&self->asker);
    }
    for (size_t i = 0; i < count && self->failure == EXIT_DONE; i++) {
        gather(self, items[i]);
    }
    progress_draw_scan(&self->progress, self->count + self->members.count);
    return self->failure != EXIT_DONE;
}

/* The source gets no --password-file, which is for the filter's server. */
static void scan(importer *self, const settings *given) {
    seen_options options = {.size = sizeof options, .timeout_ms = given->filter.timeout_ms};
    seen_status status = SEEN_OK;
    do {
        status = seen_scan(given->from, &options, take_page, self);
    } while (self->failure == EXIT_DONE &&
             outage_should_retry(&self->origin_outage, given, status));
    if (self->failure != EXIT_DONE) {
        return;
    }
    if (status != SEEN_OK) {
        say("--from: %s", seen_last_error());
        self->failure = status == SEEN_ERR_ARGUMENT ? EXIT_USAGE : EXIT_FAILED;
    } else if (self->members.count > 0) {
        record_batch(self);
    }
}

exit_status import_run(const settings *given, const line_action *action) {
    if (given->operand_count > 1 || given->fields.count > 0 || given->trim ||
        given->line_end != '\n' || given->on_error != SEEN_SKIPPED) {
        say("--from goes with no FILE, --field, --trim, -0 or --on-error");
        return EXIT_USAGE;
    }
    if (given->filter.fallback != NULL && (given->filter.flags & SEEN_PROMOTE) == 0) {
        say("--from with --fallback needs --promote, or it would leave out all that the old filter "
            "knows");
        return EXIT_USAGE;
    }
    const char *address = given->operands[0];
    importer self = {.asker = {.target = cli_filter_for_worker(given, address), .action = action},
                     .origin = shown(given->from),
                     .progress = progress_start(given, false),
                     .failure = EXIT_FAILED};
    seen_status status = cli_filter_connect(&self.asker.target);
    if (status != SEEN_OK) {
        return say_failure(status);
    }
    if (batch_init(&self.members,
                   batch_policy_for(cli_filter_place_is(&self.asker.target, SEEN_PLACE_REDIS),
                                    false, given->memory))) {
        self.failure = EXIT_DONE;
        scan(&self, given);
    }
    if (self.asker.target.filter != NULL) {
        if (self.failure != EXIT_DONE) {
            say("the import is not complete; it is safe to run it again");
        }
        rejects_report(&self.rejects);
        progress_finish(&self.progress, NULL, self.rejects.count);
    }
    cli_filter_close(&self.asker.target);
    batch_free(&self.members);
    bool flawed = self.rejects.count > 0 || cli_filter_is_flawed(&self.asker.target);
    return self.failure == EXIT_DONE && flawed ? EXIT_IMPERFECT : self.failure;
}
