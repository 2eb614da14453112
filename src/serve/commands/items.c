/* The commands that answer for each item: adds, checks and leases. */
#include <string.h>

#include "commands/answers.h"
#include "commands/commands.h"
#include "commands/parameters.h"

enum {
    /* A pipeline's task stops gathering here, so that other clients get their turn. */
    FULL_TASK = 1 << 14
};

static bool joins(const session *self, verb action, seen_item key, size_t count) {
    return self->task.answers.size + count <= FULL_TASK &&
           orders_merge(&self->task.order, &(order){.verb = action, .key = key});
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
        reply_wrong_arity(&self->out, "bf.insert");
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
