/* The commands that answer for each item: adds, checks and leases. */
#include <string.h>

#include "commands/commands.h"
#include "commands/parameters.h"
#include "filters/keys.h"

enum {
    /* A pipeline's job stops gathering here, so that other clients get their turn. */
    FULL_JOB = 1 << 14
};

/* One request's share of a job. */
typedef struct part {
    size_t count;
    bool is_array;
} part;

static bool is_settled(seen_answer answer) {
    return answer != SEEN_SKIPPED && answer != SEEN_UNKNOWN;
}

static const char *claim_word(seen_answer answer) {
    switch (answer) {
    case SEEN_NEW:
        return "claimed";
    case SEEN_YOURS:
        return "extended";
    case SEEN_OLD:
        return "seen";
    default:
        return "busy";
    }
}

static void reply_unsettled(session *self, bool unknown, const char *error) {
    reply_error(&self->out, "%s%s", error, unknown ? " (outcome unknown)" : "");
}

/* An item that was won is told even if the call then failed, or no one would ever have it. */
static void reply_answers(session *self, const seen_answer *answers, size_t count) {
    verb action = self->job.order.verb;
    seen_answer yes = action == VERB_ADD ? SEEN_NEW : SEEN_OLD;
    const char *error = self->job.outcome.error;
    for (size_t i = 0; i < count; i++) {
        if (!is_settled(answers[i])) {
            reply_unsettled(self, answers[i] == SEEN_UNKNOWN, error);
            error = strlen(error) < 40 ? error : "ERR as above";
        } else if (answers[i] == SEEN_INVALID) {
            reply_error(&self->out, "ERR not %s",
                        store_is_java(self->config->store) ? "UTF-8" : "an infohash");
        } else if (action == VERB_CLAIM) {
            reply_status(&self->out, claim_word(answers[i]));
        } else {
            reply_boolean(&self->out, answers[i] == (action == VERB_RELEASE ? SEEN_YOURS : yes));
        }
    }
}

static void reply_part(session *self, part share, const seen_answer *answers) {
    size_t first_settled = 0;
    while (first_settled < share.count && !is_settled(answers[first_settled])) {
        first_settled++;
    }
    if (first_settled == share.count) {
        reply_unsettled(self, memchr(answers, SEEN_UNKNOWN, share.count) != NULL,
                        self->job.outcome.error);
        return;
    }
    if (share.is_array) {
        reply_array(&self->out, share.count);
    }
    reply_answers(self, answers, share.count);
}

static bool conclude_items(session *self) {
    const part *parts = self->parts.data;
    const seen_answer *answers = self->job.answers.data;
    for (size_t i = 0; i < self->parts.size / sizeof *parts; i++) {
        reply_part(self, parts[i], answers);
        answers += parts[i].count;
    }
    return true;
}

static void gather(session *self, order asked, const seen_item *items, part share) {
    self->job.order = asked;
    self->conclude = conclude_items;
    buffer_append(&self->job.items, items, share.count * sizeof *items);
    buffer_append(&self->parts, &share, sizeof share);
    seen_answer *answers = buffer_extend(&self->job.answers, share.count);
    if (answers != NULL) {
        memset(answers, SEEN_SKIPPED, share.count);
    }
}

static bool joins(const session *self, verb action, seen_item key, size_t count) {
    return self->job.answers.size + count <= FULL_JOB &&
           orders_merge(&self->job.order, &(order){.verb = action, .key = key});
}

bool add_joins(const session *self, const seen_item *words, size_t count) {
    return joins(self, VERB_ADD, words[1], count - 2);
}

bool check_joins(const session *self, const seen_item *words, size_t count) {
    return joins(self, VERB_CHECK, words[1], count - 2);
}

void run_add(session *self, const seen_item *words, size_t count) {
    gather(self, (order){.verb = VERB_ADD, .key = words[1]}, words + 2, (part){count - 2, false});
}

void run_madd(session *self, const seen_item *words, size_t count) {
    gather(self, (order){.verb = VERB_ADD, .key = words[1]}, words + 2, (part){count - 2, true});
}

void run_bf_exists(session *self, const seen_item *words, size_t count) {
    gather(self, (order){.verb = VERB_CHECK, .key = words[1]}, words + 2, (part){count - 2, false});
}

void run_mexists(session *self, const seen_item *words, size_t count) {
    gather(self, (order){.verb = VERB_CHECK, .key = words[1]}, words + 2, (part){count - 2, true});
}

void run_insert(session *self, const seen_item *words, size_t count) {
    order asked = {.verb = VERB_ADD, .key = words[1]};
    size_t first = count;
    const char *error = read_insert_parameters(words, count, &asked, &first);
    if (error != NULL) {
        reply_error(&self->out, "%s", error);
    } else if (first == count) {
        reply_wrong_arity(self, "bf.insert");
    } else {
        gather(self, asked, words + first, (part){count - first, true});
    }
}

/* NAME key owner milliseconds item... */
static void run_lease(session *self, verb action, const seen_item *words, size_t count) {
    seen_item owner = words[2];
    int64_t ms = 0;
    if (owner.size == 0 || owner.size > MAX_OWNER || memchr(owner.data, 0, owner.size) != NULL) {
        reply_error(&self->out, "ERR an owner must have 1 to %d bytes, and no NUL", MAX_OWNER);
    } else if (!word_to_integer(words[3], &ms) || ms < (action == VERB_CLAIM ? 1 : 0)) {
        reply_error(&self->out, "ERR bad %s: expected a number of milliseconds",
                    action == VERB_CLAIM ? "lease" : "cooldown");
    } else {
        order asked = {
            .verb = action, .key = words[1], .owner = owner, .duration_ms = (uint64_t)ms};
        gather(self, asked, words + 4, (part){count - 4, true});
    }
}

void run_claim(session *self, const seen_item *words, size_t count) {
    run_lease(self, VERB_CLAIM, words, count);
}

void run_release(session *self, const seen_item *words, size_t count) {
    run_lease(self, VERB_RELEASE, words, count);
}
